package resident

import (
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/helper"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/helperpod/transport"
)

// Job is the helper that runs inside a resident helper, as that has last told of it.
type Job struct {
	// ObjectMeta has the name by which the store keeps it.
	metav1.ObjectMeta
	metadata podspec.Metadata
	status   wire.JobStatus
	// node and pod are those of its resident helper.
	node   string
	pod    types.UID
	client *Client
}

func (r *Client) newJob(l *link, status wire.JobStatus) *Job {
	metadata, _ := podspec.ParseMetadata(status.Task) // Without steps it is not listed.
	return &Job{ObjectMeta: metav1.ObjectMeta{Name: status.Name}, metadata: metadata, status: status, node: l.node, pod: l.pod, client: r}
}

// Info implements helper.Entry.
func (j *Job) Info() helper.Info {
	return helper.Info{
		Metadata: j.metadata, Name: j.Name, ID: j.status.ID, Node: j.node,
		Queue: helper.Queue{Node: j.node, Base: j.metadata.Volume.Root()}, Occupying: !j.status.Ended,
	}
}

// Progress implements helper.Entry.
func (j *Job) Progress() helper.Status {
	facts := helper.Facts{Running: !j.status.Ended}
	for _, exit := range j.status.Exits {
		facts.Exits = append(facts.Exits, helper.Exit{Exit: exit})
	}
	switch {
	case j.status.Stopped && j.status.Ended:
		facts.Phase = helper.Stopped
	case j.status.Stopped:
		facts.Phase = helper.Stopping
	case j.status.Ended:
		facts.Phase, facts.WhyEnded = helper.Ended, "the resident helper has ended the job"
	}
	return helper.StatusOf(j.Info(), facts)
}

// Stop implements helper.Entry.
func (j *Job) Stop(ctx context.Context) error { return j.client.endJob(ctx, j, wire.StopJob) }

// Remove implements helper.Entry.
func (j *Job) Remove(ctx context.Context) error { return j.client.endJob(ctx, j, wire.ForgetJob) }

// Exists implements helper.Helper. A job that is out of reach counts as gone.
func (j *Job) Exists(ctx context.Context) (bool, error) {
	_, err := j.Output(ctx, podspec.Step{})
	return err == nil, nil
}

// Tail implements helper.Helper.
func (j *Job) Tail(ctx context.Context, step podspec.Step) (string, error) {
	return j.Output(ctx, step)
}

// Output implements helper.Helper. A resident helper keeps only that of the latest step.
func (j *Job) Output(ctx context.Context, _ podspec.Step) (string, error) {
	l := j.client.linkOf(j.node)
	if l == nil {
		return "", fmt.Errorf("%w on %s", transport.ErrNoAnswer, j.node)
	}
	return transport.Call[string](ctx, l.Conn, wire.JobOutput, j.status.ID)
}

// Errors of StartJob.
var (
	// ErrRefused says that the resident helper has not taken a job.
	ErrRefused = errors.New("the resident helper has refused the job")
	// ErrUnconfirmed says that it may have.
	ErrUnconfirmed = errors.New("the resident helper has not confirmed the job")
)

// PrepareJob gives the job of a create its mark.
func (r *Client) PrepareJob(way Route, t task.Task) {
	way.Job.Unfinished = r.unfinished(way.link.node, t, way.Job.Task)
}

// MarkAhead writes the mark of a prepared job before it starts. It returns false if the resident helper has gone,
// perhaps without writing the mark.
func (r *Client) MarkAhead(ctx context.Context, way Route) bool {
	r.mark(ctx, way.link, way.Job.Unfinished)
	return way.link.up()
}

// StartJob hands a prepared job to its resident helper.
func (r *Client) StartJob(ctx context.Context, way Route) (*Job, error) {
	err := way.link.Tell(ctx, wire.StartJob, way.Job)
	if transport.Refused(err) {
		return nil, ErrRefused
	}
	r.remember(way.link.node, way.Job.Unfinished)
	if err != nil {
		return nil, ErrUnconfirmed
	}
	return r.newJob(way.link, wire.JobStatus{ID: way.Job.ID, Name: way.Job.Name, Task: way.Job.Task}), nil
}

// endJob carries out wire.StopJob or wire.ForgetJob. If the helper is out of reach, only the end of its pod can stop a job.
func (r *Client) endJob(ctx context.Context, job *Job, how wire.Method) error {
	if l := r.linkOf(job.node); l != nil && l.pod == job.pod {
		if err := l.Tell(ctx, how, job.status.ID); err == nil {
			return nil
		}
	}
	if host := r.podCache.ResidentOn(job.node); !job.status.Ended && host != nil && host.UID == job.pod {
		if err := r.pods.Dismiss(ctx, host.Pod); err != nil {
			return err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	now, ok := r.store.Job(job.Name, job.status.ID)
	if !ok {
		return nil
	}
	if how == wire.ForgetJob {
		r.store.dropJob(now)
		return nil
	}
	stopped := *now
	stopped.status.Stopped = true
	r.store.putJob(&stopped)
	return nil
}

// show brings the store up to date with a helper's jobs. It needs the lock.
func (r *Client) show(l *link, jobs wire.Jobs) {
	for _, known := range r.store.Jobs.OnNode(l.node) {
		if known.pod == l.pod && !slices.Contains(jobs.IDs, known.status.ID) {
			r.store.dropJob(known)
		}
	}
	for _, status := range jobs.Changed {
		r.store.putJob(r.newJob(l, status))
	}
}
