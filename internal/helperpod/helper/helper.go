// Package helper has what a helper pod and a job in a resident helper have in common: one interface, and one reading of their steps.
package helper

import (
	"context"
	"fmt"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/helperpod/podspec"
)

// Entry is what stands for an operation: a Helper, or the mark of a create whose helper has gone. Each is a view that never changes.
type Entry interface {
	Info() Info
	Progress() Status
	// Stop ends the steps, and leaves the entry to tell what they may have done.
	Stop(context.Context) error
	// Remove does not wait for the steps to end.
	Remove(context.Context) error
}

// Helper runs one task. It is a pod of its own, or a job in a resident helper.
type Helper interface {
	Entry
	// Exists asks the API server or the resident helper, not a cache.
	Exists(context.Context) (bool, error)
	// Tail returns at least the last lines that a step has printed.
	Tail(context.Context, podspec.Step) (string, error)
	// Output returns all that a step which reports has printed.
	Output(context.Context, podspec.Step) (string, error)
}

// Info says which task an entry has, and where. Its Metadata has no steps if that cannot be read.
type Info struct {
	podspec.Metadata
	// ID tells the entry from an earlier or later one with that Name.
	Name, ID string
	// Node is empty while that is still to be chosen.
	Node string
	// Queue is what the per-node limit counts by, and Occupying says that the entry counts there now.
	Queue     Queue
	Occupying bool
}

// Queue holds the pods of a node or, so that one slow disk holds up no other, its jobs on one base path.
type Queue struct{ Node, Base string }

// OperationOf describes an entry for those who need not know what it is.
func OperationOf(entry Entry) task.Operation {
	info, status := entry.Info(), entry.Progress()
	return task.Operation{
		Name: info.Name, ID: info.ID, Action: info.Action, Subject: info.Subject, Volume: info.Volume, Node: info.Node, Limit: info.Limit,
		State: status.State, Result: status.Result, Completed: status.Completed, Occupying: info.Occupying,
	}
}

// CannotStart words the cause of a helper's not starting.
func (i Info) CannotStart(cause error) error {
	return fmt.Errorf("the %s helper cannot start%s: %w", i.Action, i.place(), cause)
}

func (i Info) place() string {
	var text string
	if i.Node != "" {
		text = " on " + i.Node
	}
	if i.Volume.Path != "" {
		text += " for " + i.Volume.Path
	}
	return text
}
