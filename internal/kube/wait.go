package kube

import (
	"context"
	"errors"
	"time"

	"github.com/sirupsen/logrus"
)

// Pause waits for a period. It returns ctx's error, early if that ends.
func Pause(ctx context.Context, period time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(period):
	}
	return ctx.Err()
}

// Offer leaves a value in a channel of size one, unless it has one.
func Offer[T any](channel chan<- T, value T) {
	select {
	case channel <- value:
	default:
	}
}

// FatalError marks an error that waiting will not fix.
type FatalError struct{ Err error }

func (f FatalError) Error() string { return f.Err.Error() }

// Persist tries until it succeeds, fails with FatalError or ctx ends. It logs each different failure once.
func Persist[T any](ctx context.Context, log logrus.FieldLogger, what string, try func(context.Context) (T, error)) (T, error) {
	var logged string
	for {
		bounded, cancel := context.WithTimeout(ctx, 30*time.Second)
		value, err := try(bounded)
		cancel()
		if fatal, ok := errors.AsType[FatalError](err); ok {
			return value, fatal.Err
		}
		if err == nil || ctx.Err() != nil {
			return value, ctx.Err()
		}
		if err.Error() != logged {
			logged = err.Error()
			log.WithError(err).Error("Cannot " + what + "; waiting until that works")
		}
		_ = Pause(ctx, 2*time.Second) // The next try returns its error.
	}
}

// Poll asks often at first, since a workload may be down meanwhile, and then every two seconds.
func Poll(ctx context.Context, done func() (bool, error)) error {
	for since := time.Now(); ; {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if Pause(ctx, min(max(time.Since(since)/20, 50*time.Millisecond), 2*time.Second)) != nil {
			return context.Cause(ctx)
		}
	}
}
