package task

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"local-path-provisioner/internal/api/volume"
)

// Store holds the operations that have been started and not yet forgotten. They outlive the controller that started them.
type Store interface {
	List(Filter) []Operation
	Get(action Action, subject string) (Operation, bool)
	// Cancel stops an operation's steps. It stays in the store, as the record of what it may have done.
	Cancel(context.Context, Operation) error
	// Forget takes an operation out of the store, without waiting for its steps to stop.
	Forget(context.Context, Operation) error
	// Watch calls handle, which must be quick, for each operation in the store and at each later change.
	Watch(handle func(op Operation, forgotten bool))
}

// AwaitForgotten waits for the store to show the effect of Forget. Until then, the next try would take the operation up again.
func AwaitForgotten(ctx context.Context, store Store, op Operation) error {
	err := wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, 5*time.Second, true, func(context.Context) (bool, error) {
		now, ok := store.Get(op.Action, op.Subject)
		return !ok || now.ID != op.ID, nil
	})
	if err != nil {
		return fmt.Errorf("helper pod %s is still there, held by a finalizer or a slow API server: %w", op.Name, err)
	}
	return nil
}

// Filter picks operations by at most one of its fields. The zero Filter picks all.
type Filter struct {
	Subject string
	Action  Action
	Node    string
	// Overlaps picks those whose directory, or whose copy's source, equals, holds or lies in this one.
	Overlaps string
}

// Operation is a task that has been started, as it stands now.
type Operation struct {
	// Name is for people. ID tells the operation from an earlier or later one with that name.
	Name, ID string
	Action   Action
	Subject  string
	Volume   volume.Volume
	// Node is where it runs, or empty if that is still to be chosen.
	Node  string
	Limit time.Duration

	State  State
	Result Result
	// Completed says that every step succeeded, even if the operation was cancelled afterwards.
	Completed bool
	// Occupying says that it still counts against its node's limit, as an ended one does while a sidecar runs.
	Occupying bool
}

// State is how far an operation has come.
type State int

const (
	// Waiting for its next step to start.
	Waiting State = iota
	// Stalled is waiting for a known cause that will not pass by itself.
	Stalled
	// Running a step.
	Running
	// Stopping at our or someone's request. Whatever its steps now return does not count.
	Stopping
	// Succeeded in every step.
	Succeeded
	// Failed in a step, or before one.
	Failed
)

// Ended reports whether no step runs or ever will.
func (s State) Ended() bool { return s == Succeeded || s == Failed }
