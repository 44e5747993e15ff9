package dispatch

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"local-path-provisioner/internal/kube/events"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/controller"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/metrics"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/kubetest"
)

// stuckOn is a Provisioner that holds the claims of one node until its gate is closed.
type stuckOn struct {
	node  string
	gate  chan struct{}
	tried chan string
}

func (stuckOn) Wants(*corev1.PersistentVolumeClaim) bool               { return true }
func (stuckOn) Refused(string)                                         {}
func (stuckOn) Delete(context.Context, *corev1.PersistentVolume) error { return nil }

func (s stuckOn) Provision(_ context.Context, options controller.ProvisionOptions) (*corev1.PersistentVolume, error) {
	if options.SelectedNode.Name == s.node {
		<-s.gate
	}
	s.tried <- options.PVC.Name
	return nil, task.ErrSkip
}

// This runs the real library, and so also pins that its handler can be used to wake a claim.
func TestStuckNodeKeepsToItsLimit(t *testing.T) {
	const stuck = 40
	objects := []runtime.Object{
		kubetest.Node("dead", "dead"), kubetest.Node("well", "well"),
		&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "class"}, Provisioner: kubetest.Provisioner},
	}
	for i := range stuck {
		objects = append(objects, kubetest.Claim(kubetest.Volume(fmt.Sprint("stuck-", i), "dead", "x")))
	}
	client := kubetest.Client(objects...)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cache, operations := kubetest.Unstarted(client)
	recorder, _ := kubetest.Events()
	d := New(cache, operations, Limits{Workers: 4, PerNode: 16}, recorder, metrics.New("test"))
	work := stuckOn{node: "dead", gate: make(chan struct{}), tried: make(chan string, 10*stuck)}
	run := d.Prepare(ctx, client, work)
	if err := cache.Start(ctx); err != nil {
		t.Fatal(err)
	}
	go run(ctx)
	if err := wait.PollUntilContextCancel(ctx, time.Millisecond, true, func(context.Context) (bool, error) { return d.Queued() == stuck-2, nil }); err != nil {
		t.Fatalf("%d claims are queued", d.Queued())
	}

	next := func() string {
		select {
		case name := <-work.tried:
			return name
		case <-ctx.Done():
			t.Fatal("a claim was never tried")
			return ""
		}
	}
	if _, err := client.CoreV1().PersistentVolumeClaims("ns").Create(ctx, kubetest.Claim(kubetest.Volume("healthy", "well", "x")), metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	if name := next(); name != "healthy" {
		t.Fatalf("%s was tried", name)
	}
	close(work.gate)
	for seen := map[string]bool{}; len(seen) < stuck; {
		if name := next(); strings.HasPrefix(name, "stuck-") {
			seen[name] = true
		}
	}
}

func TestNoWorkerIsKeptForWhatTheLibraryWouldPassOver(t *testing.T) {
	made, fresh := kubetest.Volume("made", "n", "a"), kubetest.Volume("fresh", "n", "b")
	released := made.ToPV(volume.PVOptions{ReclaimPolicy: corev1.PersistentVolumeReclaimDelete})
	released.Status.Phase = corev1.VolumeReleased
	cache := kube.NewCache(kubetest.Client(released), kubetest.Log(), kubetest.Provisioner)
	if err := cache.Start(t.Context()); err != nil {
		t.Fatal(err)
	}
	d := &Dispatcher{provisioner: stuckOn{}, cache: cache, creates: newBacklog(nil, 0, events.Recorder{}), deletes: newBacklog(nil, 0, events.Recorder{})}
	if !d.ShouldProvision(t.Context(), kubetest.Claim(fresh)) || !d.ShouldDelete(t.Context(), released) {
		t.Fatal("work that is due was turned away")
	}

	early, wiped := kubetest.Claim(fresh), released.DeepCopy()
	early.Annotations, wiped.DeletionTimestamp = nil, new(metav1.Now())
	for name, offered := range map[string]bool{
		"a claim that Kubernetes has not handed over": d.ShouldProvision(t.Context(), early),
		"a claim whose PV is stored":                  d.ShouldProvision(t.Context(), kubetest.Claim(made)),
		"a deleted PV without our finalizer":          d.ShouldDelete(t.Context(), wiped),
	} {
		if offered {
			t.Errorf("%s got a turn", name)
		}
	}
}

func TestBackoffGrowsUntilTheRetriesAreUsedUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		woken := make(chan string)
		b := newBacklog(func(key string) { woken <- key }, 3, events.Recorder{})
		for _, want := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second, afterGivingUp} {
			if !b.offer(ticket{key: "claim"}) {
				t.Fatal("it was turned away when its time had come")
			}
			failed := time.Now()
			if b.fail("claim", errors.New("no")); b.offer(ticket{key: "claim"}) {
				t.Fatal("it may be tried again at once")
			}
			if <-woken; time.Since(failed) != want {
				t.Fatalf("woken after %s, want %s", time.Since(failed), want)
			}
		}
	})
}

func TestNewErrorAfterManyRepeatsIsNews(t *testing.T) {
	b := newBacklog(func(string) {}, 0, events.Recorder{})
	b.offer(ticket{key: "claim"})
	for range 3 * libraryEventAllowance {
		if news, _ := b.fail("claim", errors.New("same")); news {
			t.Fatal("a repeat was news")
		}
	}
	if news, _ := b.fail("claim", errors.New("different")); !news {
		t.Fatal("a different error would be hidden")
	}
}
