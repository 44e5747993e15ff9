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
	"k8s.io/apimachinery/pkg/api/resource"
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
	// extra is added to the size of each disk, and probes counts the looks at them.
	extra, probes atomic.Int64
}

func (c *cluster) Run(_ context.Context, t task.Task, _ *task.Guard) (result task.Result, _ error) {
	c.probes.Add(1)
	for _, base := range t.Request.Bases {
		result.Report.Bases = append(result.Report.Bases, wire.BaseReport{Path: base.Path, TotalBytes: 10000 + c.extra.Load(), FreeBytes: c.free.Load()})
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
	c.wantBy(corev1.LabelHostname, bytes)
}

// wantBy checks the objects that select nodes by a label, and takes their bytes by its value.
func (c *cluster) wantBy(label string, bytes map[string]int64) {
	c.Helper()
	time.Sleep(time.Second)
	list, err := c.client.StorageV1().CSIStorageCapacities(kubetest.System).List(c.Context(), metav1.ListOptions{})
	c.must(list, err)
	got := map[string]int64{}
	for _, object := range list.Items {
		if value, ok := object.NodeTopology.MatchLabels[label]; ok {
			got[value] += object.Capacity.Value()
		}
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

func TestNodeThatIsTooSmallForAWaitingClaimIsProbedAgain(t *testing.T) {
	inCluster(t, func(c *cluster) {
		wait := func(name string, bytes int64) {
			claim := kubetest.Claim(kubetest.Volume(name, "", name))
			claim.CreationTimestamp, claim.Annotations = metav1.Now(), nil
			claim.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(bytes, resource.BinarySI)}
			c.must(c.client.CoreV1().PersistentVolumeClaims("ns").Create(c.Context(), claim, metav1.CreateOptions{}))
		}
		probesIn := func(period time.Duration) int64 {
			before := c.probes.Load()
			time.Sleep(period)
			return c.probes.Load() - before
		}
		c.free.Store(5000)
		c.must(nil, c.publisher.measure(c.Context(), "n"))
		wait("fits", 5000)
		if probes := probesIn(time.Hour); probes > 0 {
			t.Errorf("a claim that fits has caused %d probes", probes)
		}

		// Less is freed than would count as drift.
		wait("large", 5001)
		c.free.Store(5001)
		time.Sleep(30 * time.Second)
		c.want(map[string]int64{"n": 5001})

		wait("huge", 1<<40)
		time.Sleep(time.Hour)
		if probes := probesIn(time.Hour); probes < 20 || probes > 31 {
			t.Errorf("a claim that never fits causes %d probes an hour", probes)
		}
	})
}

func TestAutoscalersModelOfANodeHasTheLargestDiskSoFar(t *testing.T) {
	const label = "cluster-autoscaler.kubernetes.io/template-node"
	inCluster(t, func(c *cluster) {
		c.free.Store(1)
		c.must(nil, c.publisher.measure(c.Context(), "n"))
		c.wantBy(label, map[string]int64{"true": 10000})
		c.extra.Store(5000)
		c.must(c.client.CoreV1().Nodes().Create(c.Context(), kubetest.Node("large", "large"), metav1.CreateOptions{}))
		c.wantBy(label, map[string]int64{"true": 15000})
		for _, node := range []string{"n", "large"} {
			c.must(nil, c.client.CoreV1().Nodes().Delete(c.Context(), node, metav1.DeleteOptions{}))
		}
		c.wantBy(label, map[string]int64{"true": 15000})

		class, err := c.client.StorageV1().StorageClasses().Get(c.Context(), "class", metav1.GetOptions{})
		c.must(class, err)
		c.must(nil, c.client.StorageV1().StorageClasses().Delete(c.Context(), "class", metav1.DeleteOptions{}))
		c.wantBy(label, nil)
		// With no node to go by, any claim may add the first.
		c.must(c.client.StorageV1().StorageClasses().Create(c.Context(), class, metav1.CreateOptions{}))
		c.wantBy(label, map[string]int64{"true": 1 << 60})
	})
}
