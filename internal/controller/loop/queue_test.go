package loop

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"local-path-provisioner/internal/kube/kubetest"
)

func TestFailureIsTriedAgainUpToEveryMinuteAndSuccessStartsOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		q, last := NewQueue(kubetest.Log()), time.Now()
		var waits []float64
		q.Add("key")
		q.Run(ctx, 1, func(context.Context, string) error {
			waits, last = append(waits, time.Since(last).Seconds()), time.Now()
			switch len(waits) {
			case 9:
				q.Add("key")
				return nil
			case 11:
				stop()
			}
			return errors.New("failed")
		})
		if want := []float64{0, 1, 2, 4, 8, 16, 32, 60, 60, 0, 1}; !slices.Equal(waits, want) {
			t.Errorf("waited %v seconds, want %v", waits, want)
		}
	})
}
