//go:build linux

package usage

import "sync"

// overdue holds the work that was given up and still blocks its thread. A resident helper outlives many surveys.
var overdue sync.Map

// unlessHung returns the result of work, or false if giveUp is closed first, or earlier work with that key still hangs.
func unlessHung[T any](key string, giveUp <-chan struct{}, work func() T) (result T, ok bool) {
	if _, hung := overdue.Load(key); hung {
		return result, false
	}
	done := make(chan T, 1)
	go func() { done <- work() }()
	select {
	case result = <-done:
		return result, true
	case <-giveUp:
		overdue.Store(key, true)
		go func() {
			<-done
			overdue.Delete(key)
		}()
		return result, false
	}
}
