package verify

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube/kubetest"
)

// cluster has the nodes a and b, and the volume pvc-db on a.
type cluster struct {
	*testing.T
	kubetest.Disks
	client *fake.Clientset
	events <-chan string
}

func inCluster(t *testing.T, test func(*cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{T: t, client: kubetest.Client(kubetest.Node("a", "a"), kubetest.Node("b", "b"), kubetest.PV(kubetest.Volume("db", "a", "db"), corev1.VolumeBound))}
		version := &config.Version{Config: config.Config{NodePathMap: []config.NodePaths{{Node: config.DefaultNode, Paths: []string{kubetest.Base}}}}}
		env := loop.Env{Client: c.client, Runner: &c.Disks, Config: func() *config.Version { return version }, Log: kubetest.Log()}
		env.Cache, _ = kubetest.Watch(t, c.client)
		env.Events, c.events = kubetest.Events()
		go New(env, true).Run(t.Context())
		test(c)
	})
}

// want lets some time pass, and checks the PV's state and the one event that it has caused, if any.
func (c *cluster) want(after time.Duration, state volume.DiskState, event string) {
	c.Helper()
	time.Sleep(after)
	pv, err := c.client.CoreV1().PersistentVolumes().Get(c.Context(), "pvc-db", metav1.GetOptions{})
	var got []string
	for len(c.events) > 0 {
		got = append(got, <-c.events)
	}
	if err != nil || volume.DiskStateOf(pv) != state || len(got) != min(len(event), 1) || !strings.Contains(strings.Join(got, ""), event) {
		c.Errorf("the state is %q with the events %q (%v), want %q with %q", volume.DiskStateOf(pv), got, err, state, event)
	}
}

func (c *cluster) update(node *corev1.Node) {
	if _, err := c.client.CoreV1().Nodes().Update(c.Context(), node, metav1.UpdateOptions{}); err != nil {
		c.Fatal(err)
	}
}

func TestAVolumeIsMissingFromItsNodesRebootUntilItsDiskIsBack(t *testing.T) {
	inCluster(t, func(c *cluster) {
		if c.want(24*time.Hour, "", ""); c.Ran(task.Verify) != 2 {
			c.Errorf("a quiet day took %d helpers, want one for each node", c.Ran(task.Verify))
		}
		c.Show("a", wire.BaseReport{Refusals: map[string]wire.RefusalError{"db": {Kind: wire.Missing}}})
		rebooted := kubetest.Node("a", "a")
		rebooted.Status.NodeInfo.BootID = "another"
		c.update(rebooted)
		c.want(10*time.Minute, volume.Missing, "VolumeMissing")
		c.want(remindEvery, volume.Missing, "VolumeMissing")
		c.Show("a", wire.BaseReport{})
		c.want(time.Minute, "", "VolumeFound")
	})
}

func TestANewerCopyElsewhereOutdatesAPVUntilEveryNodeHasDeniedIt(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.Show("b", wire.BaseReport{Copies: []wire.FoundCopy{{Dir: "db", PV: "pvc-db", Standing: wire.Standing{Role: wire.Current, Epoch: 1}}}})
		c.want(time.Minute, volume.Outdated, "kubectl local-path promote db -n ns --node b --path /base/db")
		down := kubetest.Node("b", "b")
		down.Status.Conditions = nil
		c.update(down)
		c.want(2*remindEvery, volume.Outdated, "")
		c.Show("b", wire.BaseReport{})
		c.update(kubetest.Node("b", "b"))
		c.want(remindEvery, "", "VolumeFound")
	})
}
