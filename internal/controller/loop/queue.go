package loop

import (
	"context"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/client-go/util/workqueue"
)

// The retry schedule of the whole controller. Its cap bounds the wait after a fix that no watch shows.
const (
	firstDelay   = time.Second
	longestDelay = time.Minute
)

// Delay returns the wait after a failure that so many others came before.
func Delay(earlier int) time.Duration { return min(firstDelay<<min(earlier, 10), longestDelay) }

// Backoff returns the schedule as a queue's rate limiter.
func Backoff[K comparable]() workqueue.TypedRateLimiter[K] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[K](firstDelay, longestDelay)
}

// Queue runs a function for each key that needs a look, and again for as long as it fails. It never works on one key twice at once.
type Queue struct {
	workqueue.TypedRateLimitingInterface[string]
	log logrus.FieldLogger
}

// NewQueue returns a queue that takes keys at once, and works on them during Run.
func NewQueue(log logrus.FieldLogger) Queue {
	return Queue{workqueue.NewTypedRateLimitingQueue(Backoff[string]()), log}
}

// Run works until ctx ends.
func (q Queue) Run(ctx context.Context, workers int, work func(context.Context, string) error) {
	context.AfterFunc(ctx, q.ShutDown)
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for key, closed := q.Get(); !closed && ctx.Err() == nil; key, closed = q.Get() {
				if err := work(ctx, key); err == nil {
					q.Forget(key)
				} else if ctx.Err() == nil {
					q.log.WithError(err).WithField("key", key).Warn("Will try again")
					q.AddRateLimited(key)
				}
				q.Done(key)
			}
		})
	}
	running.Wait()
}
