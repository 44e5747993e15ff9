package admin

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Poll awaits something that one of Kubernetes' own controllers does.
func Poll(ctx context.Context, done wait.ConditionWithContextFunc) error {
	return wait.PollUntilContextTimeout(ctx, 250*time.Millisecond, time.Minute, true, done)
}

// InParallel works on several items at a time, shows how far it has come, and returns each item's outcome.
func InParallel[T any](c Console, doing string, items []T, work func(T) error) []error {
	const atOnce = 16
	var finished atomic.Int32
	done := c.Busy(func() string { return fmt.Sprintf("%s: %d of %d done", doing, finished.Load(), len(items)) })
	defer done()
	outcomes := make([]error, len(items))
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i, item := range items {
		group.Go(func() error {
			outcomes[i] = work(item)
			finished.Add(1)
			return nil
		})
	}
	_ = group.Wait() // One item's failure does not stop the others.
	return outcomes
}
