package podspec

import (
	"errors"
	"path"
	"slices"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
)

// Job returns the task as a job that does what its pod would, or says why it needs its pod.
func (in Install) Job(plan ResidentPlan, t task.Task, pod *corev1.Pod) (*wire.Job, error) {
	b := builder{Install: in, version: plan.Version, task: t, template: plan.Version.Template.Spec.Containers[0]}
	if AlwaysInPod(t) {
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

// AlwaysInPod reports whether no resident helper would take the task, however things were set up.
func AlwaysInPod(t task.Task) bool {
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
