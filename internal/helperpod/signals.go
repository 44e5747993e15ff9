package helperpod

import (
	"sync"

	"local-path-provisioner/internal/kube"
)

// signals wakes the goroutines that wait for a change to some key. Its zero value is ready.
type signals struct {
	mu      sync.Mutex
	waiting map[string]map[chan struct{}]bool
}

// Listen returns a channel that holds a value whenever the key has changed since the last was taken.
func (s *signals) Listen(key string) (changed <-chan struct{}, stop func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting == nil {
		s.waiting = map[string]map[chan struct{}]bool{}
	}
	if s.waiting[key] == nil {
		s.waiting[key] = map[chan struct{}]bool{}
	}
	listener := make(chan struct{}, 1)
	s.waiting[key][listener] = true
	return listener, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if delete(s.waiting[key], listener); len(s.waiting[key]) == 0 {
			delete(s.waiting, key)
		}
	}
}

// Notify never blocks.
func (s *signals) Notify(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for listener := range s.waiting[key] {
		kube.Offer(listener, struct{}{})
	}
}
