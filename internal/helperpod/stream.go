package helperpod

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/helper"
	"local-path-provisioner/internal/helperpod/transport"
	"local-path-provisioner/internal/kube"
)

const (
	// listenWithin is how long a step that runs may take to open its port.
	listenWithin = 30 * time.Second
	// stopWithin is how long a stream gets to notice that its helper has failed. One that waits for its input never does.
	stopWithin = 2 * time.Second
)

// AwaitStream is Await for a task whose last step talks to its Stream.
func (a *Attempt) AwaitStream(ctx context.Context, started helper.Helper) error {
	streaming, hangUp := context.WithCancel(ctx)
	defer hangUp()
	awaiting, abandon := context.WithCancel(ctx)
	defer abandon()
	streamed := make(chan error, 1)
	go func() {
		connected, err := a.stream(streaming, started)
		streamed <- err
		if !connected {
			abandon()
		}
	}()
	helperErr := a.Await(awaiting, started)
	if helperErr == nil {
		return <-streamed
	}
	hangUp()
	select {
	case err := <-streamed:
		// A stream that is cut short or called off, or whose pod has gone, only echoes the helper's failure.
		echoes := errors.Is(err, wire.ErrCutShort) || errors.Is(err, context.Canceled) || errors.Is(helperErr, task.ErrDeleted)
		if err != nil && !echoes {
			return err
		}
	case <-time.After(stopWithin):
	}
	return helperErr
}

// stream connects once the last step listens.
func (a *Attempt) stream(ctx context.Context, started helper.Helper) (connected bool, err error) {
	verb := a.task.Steps[len(a.task.Steps)-1].Verb
	pod, err := a.awaitStep(ctx, started, verb)
	if err != nil {
		return false, err
	}
	for since := time.Now(); ; {
		connected, err = transport.Stream(ctx, a.Access, pod.Pod, pod.StreamPort(ctx, verb), a.task.Stream)
		if connected {
			return true, err
		}
		if apierrors.IsForbidden(err) || time.Since(since) > listenWithin {
			return false, fmt.Errorf("cannot forward a port to helper pod %s: %w", pod.Name, err)
		}
		if err := kube.Pause(ctx, introduceEvery); err != nil {
			return false, err
		}
	}
}
