package capacity

import (
	"context"
	"maps"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/kubetest"
	"local-path-provisioner/internal/ownership/placement"
)

const driver = "local.example.test"

// cluster has the node n, and every disk in it has the same free bytes.
type cluster struct {
	*testing.T
	client    *fake.Clientset
	cache     *kube.Cache
	publisher *Publisher
	free      atomic.Int64
}

func (c *cluster) Run(_ context.Context, t task.Task, _ *task.Guard) (result task.Result, _ error) {
	for _, base := range t.Request.Bases {
		result.Report.Bases = append(result.Report.Bases, wire.BaseReport{Path: base.Path, TotalBytes: 10000, FreeBytes: c.free.Load()})
	}
	return result, nil
}

func (c *cluster) Allocated(node *corev1.Node) (stored, coming []volume.Volume) {
	return c.cache.OurVolumesOn(node), nil
}

func inCluster(t *testing.T, test func(*cluster)) {
	t.Helper()
	class := func(name, provisioner string) *storagev1.StorageClass {
		return &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: provisioner, VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer)}
	}
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{T: t, client: kubetest.Client(kubetest.Node("n", "n"), class("class", driver), class("old", kubetest.Provisioner),
			&storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: driver}})}
		c.free.Store(10000)
		cache, operations := kubetest.Watch(t, c.client)
		c.cache, cache.CapacityProvisioner = cache, driver
		version := kubetest.Version(t, nil)
		env := loop.Env{Client: c.client, Cache: cache, Operations: operations, Log: kubetest.Log(), Config: func() *config.Version { return version }}
		c.publisher = New(env, kubetest.System, placement.New(c, c, kubetest.Log()))
		go c.publisher.Run(t.Context())
		c.want(map[string]int64{"n": 10000})
		test(c)
	})
}

func (c *cluster) must(_ any, err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *cluster) want(bytes map[string]int64) {
	c.Helper()
	time.Sleep(time.Second)
	list, err := c.client.StorageV1().CSIStorageCapacities(kubetest.System).List(c.Context(), metav1.ListOptions{})
	c.must(list, err)
	got := map[string]int64{}
	for _, object := range list.Items {
		got[object.NodeTopology.MatchLabels[corev1.LabelHostname]] += object.Capacity.Value()
	}
	if !maps.Equal(got, bytes) {
		c.Errorf("got %v, want %v", got, bytes)
	}
}

func TestFiguresFollowEveryAllocationButNotEveryFile(t *testing.T) {
	inCluster(t, func(c *cluster) {
		measure := func(free int64) {
			c.free.Store(free)
			c.must(nil, c.publisher.measure(c.Context(), "n"))
		}
		measure(9950)
		c.want(map[string]int64{"n": 10000})
		measure(9000)
		c.want(map[string]int64{"n": 9000})

		v := kubetest.Volume("db", "n", "db")
		v.Base, v.Path, v.Bytes = "/opt/local-path-provisioner", "/opt/local-path-provisioner/db", 10
		c.must(c.client.CoreV1().PersistentVolumes().Create(c.Context(), kubetest.PV(v, corev1.VolumeBound), metav1.CreateOptions{}))
		c.want(map[string]int64{"n": 8990})
		c.must(nil, c.client.CoreV1().PersistentVolumes().Delete(c.Context(), v.PV, metav1.DeleteOptions{}))
		c.want(map[string]int64{"n": 9000})
	})
}

func TestObjectsComeAndGoWithNodesAndClasses(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.must(c.client.CoreV1().Nodes().Create(c.Context(), kubetest.Node("new", "new"), metav1.CreateOptions{}))
		c.want(map[string]int64{"n": 10000, "new": 10000})
		c.must(nil, c.client.CoreV1().Nodes().Delete(c.Context(), "n", metav1.DeleteOptions{}))
		c.want(map[string]int64{"new": 10000})
		c.must(nil, c.client.StorageV1().StorageClasses().Delete(c.Context(), "class", metav1.DeleteOptions{}))
		c.want(nil)
	})
}
