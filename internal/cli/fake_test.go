package cli

import (
	"bytes"
	"context"
	"path"
	"strings"
	"sync"
	"testing"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/clientcmd"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

const (
	testBase        = "/base"
	testProvisioner = "rancher.io/local-path"
)

// fakeCluster has the nodes n1 and n2. Its scans of n1 report all of found, held or not.
type fakeCluster struct {
	// access is how the last command would have connected.
	access clientcmd.ClientConfig

	// input is what the admin types.
	input string
	// failure is how every task that changes a disk ends.
	failure error

	t      *testing.T
	client *fake.Clientset
	found  []wire.Found
	// snapshots is the snapshot API, and onDisk what n1 has of them.
	snapshots kube.SnapshotClient
	onDisk    []wire.FoundSnapshot
	// verified is what each node says when it is asked to verify its base.
	verified map[string]wire.BaseReport
	// before runs as each task starts.
	before func(task.Task)

	mu sync.Mutex
	// changes are the tasks that would have changed a disk.
	changes []task.Task
}

func newFakeCluster(t *testing.T, found ...string) *fakeCluster {
	controller := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "local-path-storage", Name: "controller"}}
	controller.Spec.Template.Spec.Containers = []corev1.Container{{
		Image: "ours", Command: []string{task.Binary, "start", `--config={"nodePathMap":[{"node":"` + config.DefaultNode + `","paths":["/base"]}]}`},
	}}
	class := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "local-path"}, Provisioner: testProvisioner}
	c := &fakeCluster{t: t, client: fake.NewClientset(controller, class, node("n1", true), node("n2", true)), before: func(task.Task) {}}
	c.client.PrependReactor("create", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		create := action.(clienttesting.CreateActionImpl)
		if claim, ok := create.Object.(*corev1.PersistentVolumeClaim); ok {
			claim.Status.Phase = corev1.ClaimBound
		}
		return len(create.CreateOptions.DryRun) > 0, create.Object, nil
	})
	for _, dir := range found {
		c.found = append(c.found, wire.Found{Dir: dir, Archive: path.Dir(dir) == wire.ArchiveDir, Bytes: 3 << 29})
	}
	return c
}

func node(name string, ready bool) *corev1.Node {
	n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}}}
	if ready {
		n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	}
	return n
}

func testVolume(name, node, dir string) volume.Volume {
	return volume.Volume{
		PV: name, Base: testBase, Path: path.Join(testBase, dir),
		Node: volume.Node{Name: node, LabelKey: corev1.LabelHostname, LabelValue: node},
	}
}

func testPV(name, node, dir string, phase corev1.PersistentVolumePhase, policy corev1.PersistentVolumeReclaimPolicy) *corev1.PersistentVolume {
	pv := testVolume(name, node, dir).ToPV(volume.PVOptions{Type: volume.Local, ReclaimPolicy: policy})
	pv.Annotations[volume.AnnProvisionedBy] = testProvisioner
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "shop", Name: name}
	pv.Status.Phase = phase
	return pv
}

func (c *fakeCluster) add(objects ...runtime.Object) {
	for _, object := range objects {
		if err := c.client.Tracker().Add(object); err != nil {
			c.t.Error(err)
		}
	}
}

func (c *fakeCluster) pvs() []corev1.PersistentVolume {
	list, err := c.client.CoreV1().PersistentVolumes().List(c.t.Context(), metav1.ListOptions{})
	if err != nil {
		c.t.Fatal(err)
	}
	return list.Items
}

func (c *fakeCluster) Run(ctx context.Context, t task.Task, guard *task.Guard) (task.Result, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.before(t)
	if guard != nil {
		if err := guard.Confirm(ctx); err != nil {
			return task.Result{}, err
		}
	}
	var result task.Result
	if !t.Observes() {
		c.changes = append(c.changes, t)
		return result, c.failure
	}
	if report, ok := c.verified[t.Volume.Node.Name]; ok && t.Action == task.Verify {
		report.Path = testBase
		result.Report.Bases = []wire.BaseReport{report}
	} else if t.Volume.Node.Name == "n1" {
		result.Report.Bases = []wire.BaseReport{{Path: testBase, Found: c.found, Snapshots: c.onDisk}}
	}
	return result, nil
}

// want runs a command line, checks whether it fails, and that it prints or fails with all the texts.
func (c *fakeCluster) want(fails bool, line string, texts ...string) string {
	c.t.Helper()
	c.t.Setenv(clientcmd.RecommendedConfigPathEnvVar, "testdata/kubeconfig")
	root := &cobra.Command{}
	root.AddCommand((&connection{
		newClient: func(access clientcmd.ClientConfig) (kubernetes.Interface, error) {
			c.access = access
			return c.client, nil
		},
		newSnapshots: func(clientcmd.ClientConfig) (kube.SnapshotClient, error) { return c.snapshots, nil },
		newRunner: func(context.Context, kubernetes.Interface, *rest.Config, podspec.Install, *config.Version, events.Sink) (task.Runner, error) {
			return c, nil
		},
	}).commands()...)
	var out bytes.Buffer
	root.SetArgs(strings.Fields(line))
	root.SetIn(strings.NewReader(c.input))
	root.SetOut(&out)
	root.SetErr(&out)
	if err := root.ExecuteContext(c.t.Context()); (err != nil) != fails {
		c.t.Fatalf("%s: error %v\n%s", line, err, &out)
	}
	for _, text := range texts {
		if !strings.Contains(out.String(), text) {
			c.t.Errorf("%s: want %q in:\n%s", line, text, &out)
		}
	}
	return out.String()
}

// refuses checks that a command line fails with the text, and changes neither a disk nor the number of PVs.
func (c *fakeCluster) refuses(line, text string) {
	c.t.Helper()
	before := len(c.pvs())
	c.want(true, line, text)
	if len(c.changes) > 0 || len(c.pvs()) != before {
		c.t.Errorf("%s: ran %d tasks, and left %d of %d PVs", line, len(c.changes), len(c.pvs()), before)
	}
}
