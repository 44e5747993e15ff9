package helper

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/kube"
)

const (
	indexSubject = "subject"
	indexAction  = "action"
	indexNode    = "node"
)

// Cached is an entry that an informer can hold.
type Cached interface {
	Entry
	metav1.Object
}

// Index finds the entries of one kind that a task.Filter picks.
type Index[T Cached] struct{ kube.Watched[T] }

// NewIndex indexes a cache whose informer has not started.
func NewIndex[T Cached](entries kube.Watched[T]) Index[T] {
	// The only error is a name that is taken.
	_ = entries.Informer.AddIndexers(cache.Indexers{
		indexNode:    kube.IndexBy(func(e T) []string { return []string{e.Info().Node} }),
		indexSubject: kube.IndexBy(func(e T) []string { return []string{e.Info().Subject} }),
		indexAction:  kube.IndexBy(func(e T) []string { return []string{string(e.Info().Action)} }),
	})
	kube.IndexByDirectory(entries.Informer, func(e T) []string {
		v := e.Info().Volume
		return []string{v.Path, v.Making.Source.Path}
	})
	return Index[T]{entries}
}

// OnNode returns the entries of a node.
func (x Index[T]) OnNode(node string) []T { return x.ByIndex(indexNode, node) }

// OfSubject returns the entries of a subject.
func (x Index[T]) OfSubject(subject string) []T { return x.ByIndex(indexSubject, subject) }

// Select returns those that the filter picks, and whose task is known.
func (x Index[T]) Select(filter task.Filter) (entries []Entry) {
	for _, entry := range x.picked(filter) {
		if len(entry.Info().Steps) > 0 {
			entries = append(entries, entry)
		}
	}
	return entries
}

func (x Index[T]) picked(filter task.Filter) []T {
	switch {
	case filter.Subject != "":
		return x.OfSubject(filter.Subject)
	case filter.Action != "":
		return x.ByIndex(indexAction, string(filter.Action))
	case filter.Node != "":
		return x.OnNode(filter.Node)
	case filter.Overlaps != "":
		return x.Overlapping(filter.Overlaps)
	}
	return x.List()
}
