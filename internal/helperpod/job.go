package helperpod

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
)

// A job is a task that a resident helper runs. It is made from the pod that the task would have had, and the store shows it
// as that pod, so adopting, timing, limiting and clearing away are the same for both.

// jobActions are those that a resident helper takes. The others copy data, or come from an admin's command.
var jobActions = []task.Action{
	task.Create, task.Delete, task.Archive, task.Rollback, task.Disown, task.Record, task.Resize, task.Survey, task.Probe, task.Find, task.Verify,
}

// job returns the task as a job, or says why it needs its pod.
func (in Install) job(plan ResidentPlan, t task.Task, pod *corev1.Pod) (*wire.Job, error) {
	b := builder{Install: in, version: plan.version, task: t, template: plan.version.Template.Spec.Containers[0]}
	if alwaysInPod(t) {
		return nil, errors.New("a copy needs a pod of its own, and a size limit needs SYS_ADMIN, which a pod that stays does not get")
	}
	job := &wire.Job{ID: uuid.NewString(), Name: pod.Name, Task: pod.Annotations[AnnTask], Request: pod.Annotations[annFile+path.Base(wire.RequestFile)]}
	if !t.Observes() {
		job.Base = t.Volume.Root()
	}
	for _, step := range t.Steps {
		switch {
		case !b.needs(step):
		case step.Script != "" && plan.NoScripts != nil:
			return nil, plan.NoScripts
		case step.Script != "":
			job.Steps = append(job.Steps, b.scriptStep(step.Script))
		case plan.NoBuiltins != nil:
			return nil, plan.NoBuiltins
		default:
			job.Steps = append(job.Steps, wire.JobStep{Verb: step.Verb})
		}
	}
	return job, nil
}

// alwaysInPod reports whether no resident helper would take the task, however things were set up.
func alwaysInPod(t task.Task) bool {
	return t.Volume.IsClone() || slices.ContainsFunc(t.Steps, func(step task.Step) bool { return builder{task: t}.setsQuota(step.Verb) })
}

func (b builder) scriptStep(script task.Script) wire.JobStep {
	call := b.scriptCall(script, b.task.Volume.Root())
	step := wire.JobStep{Env: map[string]string{}}
	for _, variable := range call.variables {
		step.Env[variable[0]] = variable[1]
	}
	switch {
	case !b.native():
		step.Command = slices.Concat(call.program, call.arguments)
	case script == task.Setup:
		step.Verb = wire.Create
	default:
		step.Verb = wire.Delete
	}
	return step
}

// hosted says which resident helper runs a job, and what that has last said of it.
type hosted struct {
	wire.JobStatus
	node string
	pod  types.UID
}

// helper returns the job as the pod that it stands for.
func (h hosted) helper(namespace string) *Helper {
	helper := standIn(namespace, h.Name, h.ID, h.Task)
	helper.job, helper.Spec.NodeName, helper.Status.Phase = &h, h.node, corev1.PodRunning
	if h.Stopped {
		helper.Spec.ActiveDeadlineSeconds = new(int64(StopDeadline))
	}
	for i, step := range helper.Steps {
		var state corev1.ContainerState
		if i < len(h.Exits) {
			state.Terminated = &corev1.ContainerStateTerminated{ExitCode: h.Exits[i].Code, Message: h.Exits[i].Message}
		} else if i == len(h.Exits) && !h.Ended {
			state.Running = &corev1.ContainerStateRunning{}
		}
		helper.Status.ContainerStatuses = append(helper.Status.ContainerStatuses, corev1.ContainerStatus{Name: step.Container, State: state})
	}
	if h.Ended {
		// The exits say whether it has succeeded.
		helper.Status.Phase = corev1.PodFailed
	}
	return helper
}

// standIn returns a helper that has no pod in the cluster.
func standIn(namespace, name, id, metadata string) *Helper {
	helper := HelperOf(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: name, UID: types.UID(id), Annotations: map[string]string{AnnTask: metadata},
	}})
	helper.Annotations = nil
	return helper
}

// startJob is Start for a job. With neither helper nor error, the resident helper has not taken it, or may not have.
func (a *Attempt) startJob(ctx context.Context, way route, old *Helper) (*Helper, error) {
	defer a.releaseShare()
	way.job.Unfinished = a.residents.unfinished(way.link.node, a.task, way.job.Task)
	if old != nil && old.job != nil {
		way.job.Replaces = old.job.ID
	} else if old != nil {
		if free, err := a.replaceByJob(ctx, way, old); !free || err != nil {
			return nil, err
		}
	}
	err := way.link.tell(ctx, wire.StartJob, way.job)
	if refused(err) {
		return nil, nil //nolint:nilnil // The store will show what is in the way.
	}
	a.Result.Started = true
	a.residents.remember(way.link.node, way.job.Unfinished)
	if err != nil {
		return nil, ctx.Err()
	}
	started := hosted{JobStatus: wire.JobStatus{ID: way.job.ID, Name: way.job.Name, Task: way.job.Task}, node: way.link.node, pod: way.link.pod}.helper(a.namespace)
	return started, a.awaitCached(ctx, started)
}

// replaceByJob removes a pod that has ended, once it no longer is the only record of a directory.
func (a *Attempt) replaceByJob(ctx context.Context, way route, old *Helper) (free bool, err error) {
	if old.unfinished != nil {
		return true, nil
	}
	a.residents.mark(ctx, way.link, way.job.Unfinished)
	if !way.link.up() {
		// The helper has gone, perhaps without writing the mark, and would not take the job either.
		return false, nil
	}
	if err := a.pods.Remove(ctx, old.Pod); err != nil {
		return false, err
	}
	return true, task.AwaitForgotten(ctx, a.Store, old.Operation())
}

// endJob carries out wire.StopJob or wire.ForgetJob. If the helper is out of reach, only the end of its pod can stop a job.
func (r *residents) endJob(ctx context.Context, helper *Helper, how wire.Method) error {
	job := *helper.job
	if link := r.linkOf(job.node); link != nil && link.pod == job.pod && link.tell(ctx, how, job.ID) == nil {
		return nil
	}
	if host := r.store.residentOn(job.node); !job.Ended && host != nil && host.UID == job.pod {
		if err := r.pods.Dismiss(ctx, host.Pod); err != nil {
			return err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if now, ok := r.store.current(helper.Pod); ok && how == wire.ForgetJob {
		r.store.drop(now)
	} else if ok {
		job = *now.job
		job.Stopped = true
		r.store.put(job.helper(r.store.namespace))
	}
	return nil
}

func (r *residents) output(ctx context.Context, job *hosted) (string, error) {
	link := r.linkOf(job.node)
	if link == nil {
		return "", fmt.Errorf("%w on %s", errNoAnswer, job.node)
	}
	return call[string](ctx, link, wire.JobOutput, job.ID)
}

// show brings the store up to date with a helper's jobs. It needs the lock.
func (r *residents) show(l *link, jobs wire.Jobs) {
	for _, known := range r.store.jobsOn(l.node) {
		if known.job.pod == l.pod && !slices.Contains(jobs.IDs, known.job.ID) {
			r.store.drop(known)
		}
	}
	for _, status := range jobs.Changed {
		r.store.put(hosted{JobStatus: status, node: l.node, pod: l.pod}.helper(r.store.namespace))
	}
}
