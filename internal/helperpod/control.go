package helperpod

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
)

// These act on a helper, whether it is a pod, a job or only a mark.

// Cancel implements task.Store.
func (c *Client) Cancel(ctx context.Context, op task.Operation) error {
	return c.stop(ctx, c.helperOf(op))
}

// Forget implements task.Store.
func (c *Client) Forget(ctx context.Context, op task.Operation) error {
	if err := c.remove(ctx, c.helperOf(op)); err != nil {
		return err
	}
	if op.Action == task.Create && c.residents != nil {
		c.residents.finish(ctx, op.Volume)
	}
	return nil
}

func (c *Client) helperOf(op task.Operation) *Helper {
	if helper, ok := c.current(c.podOf(op)); ok {
		return helper
	}
	return &Helper{Pod: c.podOf(op)}
}

func (c *Client) stop(ctx context.Context, helper *Helper) error {
	return c.end(ctx, helper, wire.StopJob, c.pods.Stop)
}

func (c *Client) remove(ctx context.Context, helper *Helper) error {
	return c.end(ctx, helper, wire.ForgetJob, c.pods.Remove)
}

func (c *Client) end(ctx context.Context, helper *Helper, job wire.Method, pod func(context.Context, *corev1.Pod) error) error {
	switch {
	case helper.unfinished != nil:
		return nil
	case helper.job != nil:
		return c.residents.endJob(ctx, helper, job)
	}
	return pod(ctx, helper.Pod)
}

// makeWay removes a helper that has ended, but only if the next would be admitted: it may be the one lasting record of its task.
func (c *Client) makeWay(ctx context.Context, old *Helper, next *corev1.Pod) error {
	if err := c.pods.Admit(ctx, next); err != nil {
		return err
	}
	return c.remove(ctx, old)
}

// exists asks for a helper that the store does not show.
func (c *Client) exists(ctx context.Context, helper *Helper) (bool, error) {
	if helper.job == nil {
		return c.pods.Exists(ctx, helper.Pod)
	}
	_, err := c.residents.output(ctx, helper.job)
	return err == nil, nil
}

// tail returns at least the last lines that a step has printed.
func (c *Client) tail(ctx context.Context, helper *Helper, step Step) (string, error) {
	if helper.job != nil {
		return c.residents.output(ctx, helper.job)
	}
	return c.pods.Tail(ctx, helper.Pod, step)
}

// report returns the report that a step has printed.
func (c *Client) report(ctx context.Context, helper *Helper, step Step) (report wire.Report, err error) {
	var output string
	if helper.job != nil {
		output, err = c.residents.output(ctx, helper.job)
	} else {
		output, err = c.pods.log(ctx, helper.Pod, &corev1.PodLogOptions{Container: step.Container})
	}
	if err != nil {
		return report, err
	}
	if err := json.Unmarshal([]byte(wire.LastWith(output, wire.ReportPrefix)), &report); err != nil {
		return report, fmt.Errorf("helper pod %s printed no report: %w", helper.Name, err)
	}
	return report, nil
}
