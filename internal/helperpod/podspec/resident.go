package podspec

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

// LabelResident is "true" on a resident helper, which has no LabelAction.
const LabelResident = volume.Prefix + "resident"

// LabelInstance is on a resident helper that keeps standbys, and has another value on each, by which a disruption budget can select it alone.
const LabelInstance = volume.Prefix + "instance"

const (
	// annResident holds a ResidentSpec. annResidentKey holds the helper's key, which its log loses in time.
	annResident    = volume.Prefix + "resident"
	annResidentKey = volume.Prefix + "resident-key"
	// annDaemonSetPod tells cluster-autoscaler that a pod belongs to its node, and so is no reason to keep that.
	annDaemonSetPod = "cluster-autoscaler.kubernetes.io/daemonset-pod"
)

var annControllers = annFile + path.Base(wire.ControllersFile)

// anyDirectory makes a task count as one that writes.
var anyDirectory = volume.Volume{Path: "/"}

// ResidentSpec is what a resident helper was made from.
type ResidentSpec struct {
	// Digest covers its image, protocol, template and scripts.
	Digest string   `json:"digest"`
	Bases  []string `json:"bases,omitempty"`
	// Container is the one that serves. A webhook may add others, also before it.
	Container string `json:"container,omitempty"`

	// Key is the helper's own, once a controller has noted it. Controllers are the keys from which it takes work.
	Key         string   `json:"-"`
	Controllers []string `json:"-"`
}

// ResidentSpecOf returns nil for any other pod.
func ResidentSpecOf(pod *corev1.Pod) *ResidentSpec {
	if pod.Labels[LabelResident] == "" {
		return nil
	}
	spec := &ResidentSpec{Key: pod.Annotations[annResidentKey], Controllers: strings.Fields(pod.Annotations[annControllers])}
	_ = json.Unmarshal([]byte(pod.Annotations[annResident]), spec) // Without a digest it is outdated.
	if spec.Container == "" && len(pod.Spec.Containers) > 0 {
		// Earlier releases did not name it.
		spec.Container = pod.Spec.Containers[0].Name
	}
	return spec
}

// KeyAnnotations note a resident helper's key on its pod, and tell it the keys of its controllers.
func KeyAnnotations(key string, controllers []string) map[string]string {
	return map[string]string{annResidentKey: key, annControllers: strings.Join(controllers, " ")}
}

// ResidentPlan is the resident helper that one version of the config gives.
type ResidentPlan struct {
	// Unusable says why there can be none. NoScripts and NoBuiltins say why it leaves steps of that kind to helper pods.
	Unusable, NoScripts, NoBuiltins error

	Version *config.Version
	// Digest is that of a ResidentSpec which is up to date.
	Digest string

	// model lacks a node, base paths and keys.
	model *corev1.Pod
}

// PlanResident works out what a resident helper can do with the same result as a helper pod.
func (in Install) PlanResident(version *config.Version) ResidentPlan {
	template := version.Template.DeepCopy()
	b := builder{Install: in, version: version, task: task.Task{Action: "resident"}, template: template.Spec.Containers[0]}
	plan := ResidentPlan{Version: version, Unusable: b.whyNoResident(template.Spec), NoScripts: b.whyNoScripts(template.Spec)}
	container := corev1.Container{Name: b.template.Name, Resources: b.template.Resources}
	if plan.NoScripts == nil {
		container = b.template
		if security := container.SecurityContext; security != nil && security.Capabilities != nil && len(security.Capabilities.Drop) > 0 {
			plan.NoBuiltins = errors.New("the template drops capabilities that built-in steps need")
		}
	} else {
		writes := b
		writes.task.Volume = anyDirectory
		container.SecurityContext = writes.builtinSecurity(wire.Remove)
	}
	container.Image, container.Command, container.Args = in.OwnImage, []string{task.Binary, "volume", "serve"}, nil
	container.ImagePullPolicy = cmp.Or(container.ImagePullPolicy, corev1.PullIfNotPresent)
	container.TerminationMessagePolicy = corev1.TerminationMessageFallbackToLogsOnError
	container.VolumeMounts = []corev1.VolumeMount{scriptMount(), following(dataVolume, wire.HostRoot, true)}

	plan.model = &corev1.Pod{ObjectMeta: b.metadata(template), Spec: template.Spec}
	delete(plan.model.Labels, LabelAction)
	plan.model.Labels[LabelResident] = "true"
	plan.model.Annotations = labels.Merge(labels.Set{annDaemonSetPod: "true"}, plan.model.Annotations)
	contents := map[string]string{string(task.Setup): version.Setup, string(task.Teardown): version.Teardown, path.Base(wire.ControllersFile): ""}
	if in.Standby {
		// The watchdog reads it.
		contents[path.Base(wire.RequestFile)] = "{}"
	}
	files := scriptFiles(plan.model.Annotations, contents)
	spec := &plan.model.Spec
	spec.InitContainers, spec.Containers = nil, []corev1.Container{container}
	spec.Volumes = []corev1.Volume{files, hostPath(dataVolume, "/", corev1.HostPathDirectory)}
	if in.AllowPause {
		// It is the next helper on its node, so it thaws what a lost one has frozen.
		spec.Containers[0].VolumeMounts = append(spec.Containers[0].VolumeMounts, freezerMounts()...)
		spec.Volumes = append(spec.Volumes, freezerVolumes()...)
	}
	if in.Standby && plan.Unusable == nil {
		plan.Unusable = b.addStandbys(spec)
	}
	plan.Digest = digest(encode(plan.model) + encode(in) + strconv.Itoa(wire.ResidentProtocol))
	return plan
}

// addStandbys has a resident helper take duties. It then pauses pods, so something else must thaw them if it dies.
func (b builder) addStandbys(spec *corev1.PodSpec) error {
	watchdog, err := b.container(task.Step{Verb: wire.Watchdog})
	watchdog.VolumeMounts = append(watchdog.VolumeMounts, freezerMounts()...)
	spec.Containers[0].Args = []string{"--standby"}
	spec.Containers = append(spec.Containers, watchdog)
	return err
}

func (b builder) whyNoResident(spec corev1.PodSpec) error {
	pod, container := cmp.Or(spec.SecurityContext, &corev1.PodSecurityContext{}), cmp.Or(b.template.SecurityContext, &corev1.SecurityContext{})
	switch user := cmp.Or(container.RunAsUser, pod.RunAsUser); {
	case b.OwnImage == "":
		return errors.New("the controller runs outside the cluster")
	case user != nil && *user != 0:
		return errors.New("the template runs helpers as another user than root")
	case spec.HostNetwork || spec.HostPID || spec.HostIPC:
		return errors.New("the template shares a namespace of the node")
	}
	return nil
}

func (b builder) whyNoScripts(spec corev1.PodSpec) error {
	security := cmp.Or(b.template.SecurityContext, &corev1.SecurityContext{})
	switch {
	case b.scriptImage() != b.OwnImage:
		return errors.New("the scripts run in another image, " + b.scriptImage())
	case len(spec.Containers) > 1 || len(spec.InitContainers) > 0 || len(spec.Volumes) > 0 || len(b.template.VolumeMounts) > 0:
		return errors.New("the template gives the scripts containers or volumes of their own")
	case security.Privileged != nil && *security.Privileged || security.Capabilities != nil && slices.ContainsFunc(security.Capabilities.Add, isAdmin):
		return errors.New("the template gives the scripts privileges, which a pod that stays does not get")
	case spec.ActiveDeadlineSeconds != nil || b.template.Lifecycle != nil || cmp.Or(b.template.LivenessProbe, b.template.StartupProbe) != nil:
		return errors.New("the template gives each script a deadline, a probe or a hook")
	}
	return nil
}

func isAdmin(capability corev1.Capability) bool {
	return capability == "ALL" || strings.HasSuffix(string(capability), "SYS_ADMIN")
}

// following returns a mount that sees the node's later mounts and unmounts below it.
func following(name, at string, readOnly bool) corev1.VolumeMount {
	return corev1.VolumeMount{Name: name, MountPath: at, ReadOnly: readOnly, MountPropagation: new(corev1.MountPropagationHostToContainer)}
}

// ResidentPod returns a node's helper, which mounts each base path in the way given and takes work from the controller with that key.
func (in Install) ResidentPod(plan ResidentPlan, node string, bases map[string]corev1.HostPathType, key string, owners []metav1.OwnerReference) *corev1.Pod {
	pod := plan.model.DeepCopy()
	b := builder{Install: in, task: task.Observe("resident", "", node, nil, 0)}
	b.settle(&pod.Spec)
	pod.Name, pod.OwnerReferences = Name(plan.Version.Template.Name, in.Provisioner, b.task), owners
	spec := ResidentSpec{Digest: plan.Digest, Bases: slices.Sorted(maps.Keys(bases)), Container: pod.Spec.Containers[0].Name}
	pod.Annotations = labels.Merge(pod.Annotations, labels.Set{annResident: encode(spec), annControllers: key})
	container := &pod.Spec.Containers[0]
	for i, base := range spec.Bases {
		name := "base-" + strconv.Itoa(i)
		pod.Spec.Volumes = append(pod.Spec.Volumes, hostPath(name, base, bases[base]))
		container.VolumeMounts = append(container.VolumeMounts, following(name, base, false))
		container.Args = append(container.Args, "--base="+literal(base))
	}
	return pod
}
