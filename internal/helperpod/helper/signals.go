package helper

import (
	"sync"

	"local-path-provisioner/internal/kube"
)

// Signals wakes the goroutines that wait for a change to some key. Its zero value is ready.
type Signals[Key comparable] struct {
	mu      sync.Mutex
	waiting map[Key]map[chan struct{}]bool
}

// Listen returns a channel that holds a value whenever the key has changed since the last was taken.
func (s *Signals[Key]) Listen(key Key) (changed <-chan struct{}, stop func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting == nil {
		s.waiting = map[Key]map[chan struct{}]bool{}
	}
	if s.waiting[key] == nil {
		s.waiting[key] = map[chan struct{}]bool{}
	}
	listener := make(chan struct{}, 1)
	s.waiting[key][listener] = true
	return listener, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.waiting[key], listener)
		if len(s.waiting[key]) == 0 {
			delete(s.waiting, key)
		}
	}
}

// Notify never blocks.
func (s *Signals[Key]) Notify(key Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for listener := range s.waiting[key] {
		kube.Offer(listener, struct{}{})
	}
}
