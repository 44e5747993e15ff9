package kit

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// User is the user and group that the test's pods run as.
	User = 1000
	// Idle is the script of a pod that runs until it is deleted.
	Idle = "trap exit TERM; sleep 86400 & wait"
)

// PodOption changes a pod before it is made.
type PodOption = func(*corev1.Pod)

// Mount adds a claim to a pod.
func Mount(claim, path string) PodOption {
	return mount(corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}, path)
}

func mount(source corev1.VolumeSource, path string) PodOption {
	return func(pod *corev1.Pod) {
		name := fmt.Sprint("volume", len(pod.Spec.Volumes))
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
		container := &pod.Spec.Containers[0]
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: path})
	}
}

// MountHost adds a path of its node to a pod.
func MountHost(host, path string, kind corev1.HostPathType) PodOption {
	return mount(corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: host, Type: &kind}}, path)
}

// ScheduledOn has the scheduler put a pod on the node with this hostname label.
func ScheduledOn(hostname string) PodOption {
	return func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: hostname} }
}

// ScheduledAmong has the scheduler choose one of the nodes with these hostname labels.
func ScheduledAmong(hostnames ...string) PodOption {
	among := corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: hostnames}
	return func(pod *corev1.Pod) {
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{among}}},
		}}}
	}
}

// AsRoot has a pod run as root.
func AsRoot(pod *corev1.Pod) { pod.Spec.SecurityContext = nil }

// NewPod describes a busybox pod that runs a script as User, with the claim, unless that is "", at /data.
func (e *Env) NewPod(name, claim, script string, options ...PodOption) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: e.Namespace},
		Spec: corev1.PodSpec{
			RestartPolicy:                 corev1.RestartPolicyNever,
			AutomountServiceAccountToken:  new(false),
			TerminationGracePeriodSeconds: new(int64(1)),
			SecurityContext:               &corev1.PodSecurityContext{RunAsUser: new(int64(User)), RunAsGroup: new(int64(User))},
			Containers:                    []corev1.Container{{Name: "main", Image: Busybox, Command: []string{"sh", "-ec", script}}},
		},
	}
	if claim != "" {
		Mount(claim, "/data")(pod)
	}
	for _, option := range options {
		option(pod)
	}
	return pod
}

// NewStatefulSet describes a set of one such pod, which has the labels.
func (e *Env) NewStatefulSet(labels map[string]string, pod *corev1.Pod) *appsv1.StatefulSet {
	pod.Spec.RestartPolicy = corev1.RestartPolicyAlways
	return &appsv1.StatefulSet{ObjectMeta: pod.ObjectMeta, Spec: appsv1.StatefulSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: pod.Spec},
	}}
}

// CreatePod makes the pod that NewPod describes.
func (e *Env) CreatePod(name, claim, script string, options ...PodOption) *corev1.Pod {
	e.T.Helper()
	pod := e.NewPod(name, claim, script, options...)
	pod, err := e.Client.CoreV1().Pods(pod.Namespace).Create(e.Ctx, pod, metav1.CreateOptions{})
	e.Must(err)
	return pod
}

func (e *Env) awaitPod(name, what string, reached func(corev1.ContainerState) bool) *corev1.Pod {
	e.T.Helper()
	var pod *corev1.Pod
	e.Await("pod "+name+" to "+what, func() (err error) {
		if pod, err = e.Client.CoreV1().Pods(e.Namespace).Get(e.Ctx, name, metav1.GetOptions{}); err != nil {
			return err
		}
		statuses := pod.Status.ContainerStatuses
		return Expect(len(statuses) > 0 && reached(statuses[0].State), "it is %s", summary(pod))
	})
	return pod
}

// AwaitRunning awaits the start of a pod's first container.
func (e *Env) AwaitRunning(name string) *corev1.Pod {
	e.T.Helper()
	return e.awaitPod(name, "run", func(state corev1.ContainerState) bool { return state.Running != nil })
}

// AwaitExit awaits the end of a pod's first container. Its whole log is in Stdout.
func (e *Env) AwaitExit(name string) Result {
	e.T.Helper()
	pod := e.awaitPod(name, "end", func(state corev1.ContainerState) bool { return state.Terminated != nil })
	status := pod.Status.ContainerStatuses[0]
	logs, err := e.logs(pod, &corev1.PodLogOptions{Container: status.Name})
	e.Must(err)
	return Result{Stdout: logs, ExitCode: int(status.State.Terminated.ExitCode)}
}

// StartPod starts an Idle pod with the claim at /data, for Exec.
func (e *Env) StartPod(name, claim string, options ...PodOption) *corev1.Pod {
	e.T.Helper()
	e.CreatePod(name, claim, Idle, options...)
	return e.AwaitRunning(name)
}

// RunPod runs a script that must succeed, with the claim at /data. It deletes the pod and returns its output.
func (e *Env) RunPod(claim, script string, options ...PodOption) string {
	e.T.Helper()
	name := e.CreatePod(e.Unique("pod"), claim, script, options...).Name
	result := e.AwaitExit(name)
	if result.ExitCode != 0 {
		e.T.Fatalf("%q ended with %d in a pod: %s", script, result.ExitCode, result.Stdout)
	}
	e.DeletePod(name)
	return result.Stdout
}

// Exec runs a script that must succeed in a running pod, and returns its output.
func (e *Env) Exec(pod, script string) string {
	e.T.Helper()
	return e.Kubectl("exec", pod, "--", "sh", "-ec", script)
}

// TryExec runs a script that may fail in a running pod.
func (e *Env) TryExec(pod, script string) Result {
	e.T.Helper()
	return e.Try("", "kubectl", "--namespace", e.Namespace, "exec", pod, "--", "sh", "-ec", script)
}

// DeletePod deletes a pod and awaits its end.
func (e *Env) DeletePod(name string) {
	e.T.Helper()
	pods := e.Client.CoreV1().Pods(e.Namespace)
	e.Must(pods.Delete(e.Ctx, name, metav1.DeleteOptions{}))
	e.Await("pod "+name+" to go", func() error { return Gone(pods.Get(e.Ctx, name, metav1.GetOptions{})) })
}

// Signal sends a signal, such as "SIGKILL", from the node to the first process of a pod's first container.
func (e *Env) Signal(pod *corev1.Pod, signal string) {
	e.T.Helper()
	if len(pod.Status.ContainerStatuses) == 0 {
		e.T.Fatalf("pod %s has not started", pod.Name)
	}
	e.OnNode(pod.Spec.NodeName, `ctr -n k8s.io tasks kill --signal "$1" "$2" || { [ "$1" = SIGKILL ] && ! ctr -n k8s.io tasks list | grep -E "^$2 .*(RUNNING|PAUSED)"; }`, signal, firstContainerID(pod))
}

func firstContainerID(pod *corev1.Pod) string {
	return strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://")
}

func (e *Env) logs(pod *corev1.Pod, options *corev1.PodLogOptions) (string, error) {
	logs, err := e.Client.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, options).DoRaw(e.Ctx)
	return string(logs), err
}

// logsOf returns what can be had of a pod's logs, which is nothing before it starts or while its node is down.
func (e *Env) logsOf(pod *corev1.Pod) string {
	var all strings.Builder
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		for _, previous := range []bool{true, false} {
			if previous && status.RestartCount == 0 {
				continue
			}
			if logs, err := e.logs(pod, &corev1.PodLogOptions{Container: status.Name, Previous: previous}); err == nil {
				all.WriteString(logs)
			}
		}
	}
	return all.String()
}
