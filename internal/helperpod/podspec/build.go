// Package podspec builds pods and jobs from a task and the config. It makes no API calls.
package podspec

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/options"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
)

// Install is what all helpers of one controller have in common.
type Install struct {
	Provisioner    string
	Namespace      string
	ServiceAccount string
	// ConfigMap is the name of the one that has the config.
	ConfigMap string
	// HelperImage is the value of --helper-image.
	HelperImage string
	// OwnImage is the controller's image, or empty if it runs outside the cluster.
	OwnImage string
	// PullSecrets are the ones that pull OwnImage.
	PullSecrets []corev1.LocalObjectReference
	AllowQuotas bool
	AllowPause  bool
	// Standby says that resident helpers keep standbys.
	Standby bool
}

// InstallOf returns the install of a controller with these flags. self is its pod, or nil.
func InstallOf(flags options.Start, self *corev1.Pod) Install {
	in := Install{
		Provisioner: flags.ProvisionerName, Namespace: flags.Namespace, ServiceAccount: flags.ServiceAccount, ConfigMap: flags.ConfigMapName,
		HelperImage: flags.HelperImage, AllowQuotas: flags.AllowQuotas, AllowPause: flags.PausesAllowed(), Standby: flags.Standby,
	}
	if self != nil {
		in.OwnImage, in.PullSecrets = config.OwnContainer(self).Image, self.Spec.ImagePullSecrets
	}
	return in
}

// builder makes one pod from one version of the config.
type builder struct {
	Install
	version *config.Version
	task    task.Task
	// template is the template's first container.
	template corev1.Container
}

// Build returns the pod that does the task.
func (in Install) Build(version *config.Version, t task.Task) (*corev1.Pod, error) {
	template := version.Template.DeepCopy()
	b := builder{Install: in, version: version, task: t, template: template.Spec.Containers[0]}
	pod := &corev1.Pod{ObjectMeta: b.metadata(template), Spec: template.Spec}

	if b.script() != "" && !b.ourScript() {
		// A script of the user's may call `volume delete` after it has moved the data away itself.
		b.task.Request.MissingOK = false
	}
	// Any other script may fail after `volume create`, and that message would then be quoted in place of its output.
	b.task.Request.TellFree = b.script() == task.Setup && b.ourScript()
	b.task.Request.TypedResult, b.task.Request.OwnScript = true, b.script() != "" && b.ourScript()
	if b.OwnImage == "" && t.Request.Stream == nil && t.Action != task.Move {
		// No step of ours is sure to run at the teardown, and remove the file.
		b.task.Request.Metadata = nil
	}
	metadata := Metadata{Action: t.Action, Subject: t.Subject, Volume: t.Volume, Asked: asked(t), Limit: t.Limit}
	var containers []corev1.Container
	for _, step := range t.Steps {
		if !b.needs(step) {
			continue
		}
		container, err := b.container(step)
		if err != nil {
			return nil, err
		}
		containers = append(containers, container)
		metadata.Steps = append(metadata.Steps, Step{Name: step.Name(), Container: container.Name})
		metadata.Records = metadata.Records || b.task.Request.Metadata != nil && b.records(step)
	}
	pod.Annotations[AnnTask] = metadata.Encode()

	b.arrange(&pod.Spec, containers)
	b.mount(pod)
	if err := b.addFreezer(&pod.Spec); err != nil {
		return nil, err
	}
	b.settle(&pod.Spec)
	avoidKubeletTraps(&pod.Spec)
	if err := apivalidation.ValidateAnnotationsSize(pod.Annotations); err != nil {
		return nil, fmt.Errorf("the scripts and the task do not fit in a helper pod: %w", err)
	}
	return pod, nil
}

func (b builder) metadata(template *corev1.Pod) metav1.ObjectMeta {
	ours := Selector(b.Provisioner)
	ours[LabelAction] = string(b.task.Action)
	if b.task.Volume.PV != "" {
		ours[LabelPV] = Slug(b.task.Volume.PV)
	}
	return metav1.ObjectMeta{
		Name:        Name(template.Name, b.Provisioner, b.task),
		Namespace:   b.Namespace,
		Labels:      labels.Merge(template.Labels, ours),
		Annotations: labels.Merge(template.Annotations, nil),
	}
}

// script returns the task's script, if it has one.
func (b builder) script() task.Script {
	for _, step := range b.task.Steps {
		if step.Script != "" {
			return step.Script
		}
	}
	return ""
}

func (b builder) scriptImage() string { return cmp.Or(b.template.Image, b.HelperImage, b.OwnImage) }

// ourScript reports whether the task's script is the one that we ship.
func (b builder) ourScript() bool {
	if b.script() == task.Teardown {
		return b.version.DefaultTeardown()
	}
	return b.version.DefaultSetup()
}

// native reports whether the task's script is ours and runs in our image, so that it calls our binary.
func (b builder) native() bool {
	return b.ourScript() && b.OwnImage != "" && b.scriptImage() == b.OwnImage
}

func (b builder) records(step task.Step) bool {
	return step.Script == task.Setup && b.native() || slices.Contains([]wire.Verb{wire.Prepare, wire.Subvolume, wire.Limit, wire.Copy, wire.Receive}, step.Verb)
}

func (b builder) needs(step task.Step) bool {
	native, known := b.native(), b.OwnImage != ""
	replaced := !native && known && b.ourScript() && b.script() == task.Teardown
	switch step.Need {
	case task.ForOtherScripts:
		return !native
	case task.SafetyCheck:
		return !native && known && !replaced
	case task.InsteadOfTeardown:
		return replaced
	case task.UnlessReplaced:
		return !replaced
	default:
		return true
	}
}

// arrange makes init containers of all steps but the last. The template's other containers serve its scripts only.
func (b builder) arrange(spec *corev1.PodSpec, steps []corev1.Container) {
	others := spec.Containers[1:]
	if b.script() == "" {
		spec.InitContainers, spec.Volumes, others = nil, nil, nil
	}
	last := len(steps) - 1
	for _, step := range steps[:last] {
		step.Lifecycle, step.LivenessProbe, step.ReadinessProbe, step.StartupProbe = nil, nil, nil, nil
		spec.InitContainers = append(spec.InitContainers, step)
	}
	spec.Containers = append([]corev1.Container{steps[last]}, others...)
}

// settle sets what no template decides.
func (b builder) settle(spec *corev1.PodSpec) {
	spec.RestartPolicy = corev1.RestartPolicyNever
	spec.ServiceAccountName, spec.DeprecatedServiceAccount = b.ServiceAccount, ""
	spec.AutomountServiceAccountToken = new(false)
	spec.EnableServiceLinks = cmp.Or(spec.EnableServiceLinks, new(false))
	// A shell that is process 1 ignores SIGTERM, so a longer wait would gain nothing.
	spec.TerminationGracePeriodSeconds = cmp.Or(spec.TerminationGracePeriodSeconds, new(int64(1)))
	for _, secret := range b.PullSecrets {
		if !slices.Contains(spec.ImagePullSecrets, secret) {
			spec.ImagePullSecrets = append(spec.ImagePullSecrets, secret)
		}
	}
	if node := b.task.Volume.Node.Name; node != "" {
		spec.NodeName, spec.NodeSelector, spec.Affinity, spec.SchedulingGates = node, nil, nil, nil
		spec.Tolerations = append(spec.Tolerations, corev1.Toleration{Operator: corev1.TolerationOpExists})
	}
	if b.script() == "" || slices.ContainsFunc(b.task.Steps, copiesData) {
		// A deadline is for the whole pod, and one that suits a script would cut a survey or a copy short.
		spec.ActiveDeadlineSeconds = nil
	}
}

func copiesData(step task.Step) bool {
	return step.Verb == wire.Copy || step.Verb == wire.Receive || step.Verb == wire.Import
}
