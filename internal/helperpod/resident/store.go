package resident

import (
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/helperpod/helper"
	"local-path-provisioner/internal/kube"
)

// Store holds the jobs and the marks of which resident helpers have told. Only a Client changes it.
type Store struct {
	Jobs  helper.Index[*Job]
	Marks helper.Index[*Mark]

	mu       sync.Mutex
	handlers []func(task.Operation, bool)
}

// NewStore returns an empty store.
func NewStore() *Store { return &Store{Jobs: newIndex[*Job](), Marks: newIndex[*Mark]()} }

// newIndex returns one whose informer never runs.
func newIndex[T helper.Cached]() helper.Index[T] {
	informer := cache.NewSharedIndexInformer(&cache.ListWatch{}, &metav1.PartialObjectMetadata{}, 0, cache.Indexers{})
	return helper.NewIndex(kube.Watched[T]{Informer: informer})
}

// Job returns the store's view of that very job.
func (s *Store) Job(name, id string) (*Job, bool) {
	job, ok := s.Jobs.Get(name)
	return job, ok && job.status.ID == id
}

// marksOf returns the marks of that very directory.
func (s *Store) marksOf(v volume.Volume) []*Mark {
	return slices.DeleteFunc(s.Marks.OfSubject(v.PV), func(m *Mark) bool { return !m.metadata.Volume.SamePlace(v) })
}

// Watch calls handle, which must be quick, for each job and mark in the store and at each later change.
func (s *Store) Watch(handle func(op task.Operation, forgotten bool)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handlers = append(s.handlers, handle)
	for _, job := range s.Jobs.List() {
		handle(helper.OperationOf(job), false)
	}
	for _, mark := range s.Marks.List() {
		handle(helper.OperationOf(mark), false)
	}
}

// An informer's store fails only for an object without a name, so these four ignore its errors.

// putJob adds or updates a job, in place of any other that has its name.
func (s *Store) putJob(job *Job) {
	old, existed := s.Jobs.Get(job.Name)
	_ = s.Jobs.Informer.GetStore().Update(job)
	s.announce(job, false)
	if existed && old.status.ID != job.status.ID {
		s.announce(old, true)
	}
}

func (s *Store) dropJob(job *Job) {
	_ = s.Jobs.Informer.GetStore().Delete(job)
	s.announce(job, true)
}

func (s *Store) putMark(mark *Mark) {
	_ = s.Marks.Informer.GetStore().Update(mark)
	s.announce(mark, false)
}

func (s *Store) dropMark(mark *Mark) {
	_ = s.Marks.Informer.GetStore().Delete(mark)
	s.announce(mark, true)
}

func (s *Store) announce(entry helper.Entry, forgotten bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, handle := range s.handlers {
		handle(helper.OperationOf(entry), forgotten)
	}
}
