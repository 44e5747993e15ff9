// Package kubetest gives unit tests a cache over a fake client, and objects to put in it.
package kubetest

import (
	"io"
	"testing"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	eventrecord "k8s.io/client-go/tools/record"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/helperpod"
	"local-path-provisioner/internal/helperpod/pods"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

// Names of the pretended install.
const (
	Provisioner = "example.test/local"
	System      = "system"
	Base        = "/base"
)

// Log returns a logger that writes nothing.
func Log() *logrus.Logger {
	log := logrus.New()
	log.SetOutput(io.Discard)
	return log
}

// Events returns a recorder, and the channel that gets "Type Reason message" for each event.
func Events() (events.Recorder, <-chan string) {
	sink := eventrecord.NewFakeRecorder(100)
	return events.To(sink, Log()), sink.Events
}

// Client returns a fake API server that holds the objects.
func Client(objects ...runtime.Object) *fake.Clientset { return fake.NewSimpleClientset(objects...) }

// Cache returns a filled cache of the objects.
func Cache(t *testing.T, objects ...runtime.Object) *kube.Cache {
	t.Helper()
	cache, _ := Watch(t, Client(objects...))
	return cache
}

// Unstarted returns empty caches of the client's objects.
func Unstarted(client *fake.Clientset) (*kube.Cache, *helperpod.Store) {
	return kube.NewCache(client, Log(), Provisioner), helperpod.NewStore(client, Log(), System, Provisioner)
}

// Watch returns filled caches of what the client holds.
func Watch(t *testing.T, client *fake.Clientset) (*kube.Cache, *helperpod.Store) {
	t.Helper()
	cache, operations := Unstarted(client)
	if err := cache.Start(t.Context(), operations.Informer()); err != nil {
		t.Fatal(err)
	}
	return cache, operations
}

// Node returns a Ready node with a hostname label.
func Node(name, hostname string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID("uid-" + name), Labels: map[string]string{corev1.LabelHostname: hostname}},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
}

// Volume returns the volume pvc-NAME of the claim ns/NAME, at a directory of Base on a node.
func Volume(name, node, dir string) volume.Volume {
	return volume.Volume{
		PV: "pvc-" + name, Class: "class", Claim: volume.Claim{Namespace: "ns", Name: name, UID: types.UID(name)},
		Node: volume.Node{Name: node, UID: types.UID("uid-" + node), LabelKey: corev1.LabelHostname, LabelValue: node},
		Base: Base, Path: Base + "/" + dir, Bytes: 1 << 20,
	}
}

// PV returns a volume's PV with the policy Delete.
func PV(v volume.Volume, phase corev1.PersistentVolumePhase) *corev1.PersistentVolume {
	pv := v.ToPV(volume.PVOptions{Type: volume.Local, Capacity: *resource.NewQuantity(v.Bytes, resource.BinarySI), ReclaimPolicy: corev1.PersistentVolumeReclaimDelete})
	pv.UID, pv.Finalizers, pv.Status.Phase = types.UID("uid-"+v.PV), []string{volume.Finalizer}, phase
	pv.Annotations[volume.AnnProvisionedBy], pv.Spec.StorageClassName = Provisioner, v.Class
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: v.Claim.Namespace, Name: v.Claim.Name, UID: v.Claim.UID}
	return pv
}

// Claim returns a volume's claim, unbound and sent to its node.
func Claim(v volume.Volume) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: v.Claim.Namespace, Name: v.Claim.Name, UID: v.Claim.UID,
			Annotations: map[string]string{volume.AnnSelectedNode: v.Node.Name, "volume.kubernetes.io/storage-provisioner": Provisioner},
		},
		Spec: corev1.PersistentVolumeClaimSpec{StorageClassName: &v.Class},
	}
}

// Version returns the default config, with these files in place of the default ones.
func Version(t *testing.T, files map[string]string) *config.Version {
	t.Helper()
	version, err := config.FilesOf(&corev1.ConfigMap{Data: files}).Build(true)
	if err != nil {
		t.Fatal(err)
	}
	return version
}

// Install is a controller that runs in the cluster, from the image "ours".
func Install() podspec.Install {
	return podspec.Install{Provisioner: Provisioner, Namespace: System, ServiceAccount: "account", OwnImage: "ours", AllowQuotas: true}
}

// States of a helper's container.
var (
	Waiting = corev1.ContainerState{}
	Running = corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
)

// Exited is the state of a container that has ended.
func Exited(code int32, message string) corev1.ContainerState {
	return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code, Message: message}}
}

// Helper returns a task's pod with its first steps in these states.
func Helper(t *testing.T, work task.Task, states ...corev1.ContainerState) *pods.Helper {
	t.Helper()
	pod, err := Install().Build(Version(t, nil), work)
	if err != nil {
		t.Fatal(err)
	}
	metadata, err := podspec.MetadataOf(pod)
	if err != nil {
		t.Fatal(err)
	}
	pod.UID = types.UID("uid-" + pod.Name)
	for i, state := range states {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{Name: metadata.Steps[i].Container, State: state})
	}
	return &pods.Helper{Pod: pod, Metadata: metadata}
}
