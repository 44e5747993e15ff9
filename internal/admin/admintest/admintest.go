// Package admintest gives unit tests an admin's session with a fake cluster.
package admintest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	snapshotfake "github.com/kubernetes-csi/external-snapshotter/client/v8/clientset/versioned/fake"
	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/kube/kubetest"
)

// Cluster has the nodes n1 and n2, each with the base path kubetest.Base, and the class "class". It binds each claim that is created.
// The session's namespace is "ns".
type Cluster struct {
	*admin.Session
	Fake *fake.Clientset
	// FakeSnapshots is nil until ServeSnapshots.
	FakeSnapshots *snapshotfake.Clientset
	// Disks answers the tasks that only read.
	Disks kubetest.Disks
	// Outcome, if set, is how each other task ends once its guard has passed.
	Outcome func(task.Task, *task.Guard) (task.Result, error)

	t       testing.TB
	console console
	mu      sync.Mutex
	changes []task.Task
}

// New returns a cluster that has these objects too.
func New(t testing.TB, objects ...runtime.Object) *Cluster {
	t.Helper()
	paths := fmt.Sprintf(`{"nodePathMap":[{"node":%q,"paths":[%q]}]}`, config.DefaultNode, kubetest.Base)
	version, err := config.FilesOf(&corev1.ConfigMap{Data: map[string]string{"config.json": paths}}).Build(true)
	if err != nil {
		t.Fatal(err)
	}
	c := &Cluster{t: t, Fake: kubetest.Client(kubetest.Node("n1", "n1"), kubetest.Node("n2", "n2"), Class("class", nil))}
	c.Add(objects...)
	c.Fake.PrependReactor("create", "*", c.create)
	_, noOperations := kubetest.Unstarted(c.Fake)
	c.Session = &admin.Session{
		Console: &c.console, Client: c.Fake, Namespace: "ns", Provisioner: kubetest.Provisioner,
		Version:    func() (*config.Version, error) { return version, nil },
		Runner:     func() (task.Runner, error) { return runner{c}, nil },
		Operations: func(context.Context) (task.Store, error) { return noOperations, nil },
		Classes: func(ctx context.Context) ([]storagev1.StorageClass, error) {
			list, err := c.Fake.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{})
			return list.Items, err
		},
	}
	return c
}

// ServeSnapshots switches snapshots on, with these objects of theirs and the default class kubetest.SnapshotClass.
func (c *Cluster) ServeSnapshots(objects ...runtime.Object) *Cluster {
	c.FakeSnapshots = kubetest.SnapshotClient(append(objects, kubetest.SnapshotClass())...)
	c.Snapshots = c.FakeSnapshots
	return c
}

// create binds a claim, and answers a dry run, which the fake would store.
func (c *Cluster) create(action clienttesting.Action) (handled bool, _ runtime.Object, _ error) {
	create := action.(clienttesting.CreateActionImpl)
	if claim, ok := create.Object.(*corev1.PersistentVolumeClaim); ok {
		claim.Status.Phase = corev1.ClaimBound
	}
	if len(create.CreateOptions.DryRun) == 0 {
		return false, nil, nil
	}
	name := create.Object.(metav1.Object).GetName()
	if _, err := c.Fake.Tracker().Get(create.Resource, create.Namespace, name); err == nil {
		return true, nil, apierrors.NewAlreadyExists(create.Resource.GroupResource(), name)
	}
	return true, create.Object, nil
}

// Class returns a class of the install's.
func Class(name string, parameters map[string]string) *storagev1.StorageClass {
	return &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: kubetest.Provisioner, Parameters: parameters}
}

// Bound returns the claim ns/NAME and its PV pvc-NAME, which has the directory NAME on a node.
func Bound(name, node string) []runtime.Object {
	v := kubetest.Volume(name, node, name)
	claim := kubetest.Claim(v)
	claim.Spec.VolumeName, claim.Status.Phase = v.PV, corev1.ClaimBound
	return []runtime.Object{claim, kubetest.PV(v, corev1.VolumeBound)}
}

// Pod returns a pod in the namespace "ns" that uses the claims.
func Pod(name string, claims ...string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name}}
	for _, claim := range claims {
		source := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: source}})
	}
	return pod
}

// Add stores objects as they are.
func (c *Cluster) Add(objects ...runtime.Object) {
	for _, object := range objects {
		if err := c.Fake.Tracker().Add(object); err != nil {
			c.t.Error(err)
		}
	}
}

// PV returns a stored PV, or nil.
func (c *Cluster) PV(name string) *corev1.PersistentVolume {
	pv, err := c.Fake.CoreV1().PersistentVolumes().Get(c.t.Context(), name, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	return pv
}

// Fail has every task that changes a disk end with the error, after it has started.
func (c *Cluster) Fail(err error) {
	c.Outcome = func(task.Task, *task.Guard) (task.Result, error) { return task.Result{Started: true}, err }
}

// Changes returns the tasks that would have changed a disk.
func (c *Cluster) Changes() []task.Task {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.changes)
}

// Notes returns what the admin has been told.
func (c *Cluster) Notes() string {
	c.console.mu.Lock()
	defer c.console.mu.Unlock()
	return c.console.notes.String()
}

// WantError checks that an error has the text or, for "", that there is none.
func WantError(t testing.TB, what string, err error, text string) {
	t.Helper()
	if text == "" && err != nil || text != "" && (err == nil || !strings.Contains(err.Error(), text)) {
		t.Errorf("%s: got the error %v, want %q", what, err, text)
	}
}

type runner struct{ c *Cluster }

func (r runner) Run(ctx context.Context, t task.Task, guard *task.Guard) (task.Result, error) {
	result, err := r.c.Disks.Run(ctx, t, guard)
	if err != nil || t.Observes() {
		return result, err
	}
	r.c.mu.Lock()
	r.c.changes = append(r.c.changes, t)
	r.c.mu.Unlock()
	if r.c.Outcome == nil {
		return result, nil
	}
	return r.c.Outcome(t, guard)
}

type console struct {
	mu    sync.Mutex
	notes strings.Builder
}

func (c *console) Note(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.notes.WriteString(fmt.Sprintf(format, args...) + "\n")
}

func (*console) Busy(func() string) (done func()) { return func() {} }

func (*console) Logger() logrus.FieldLogger { return kubetest.Log() }
