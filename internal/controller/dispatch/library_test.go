package dispatch

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/controller"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/controller/metrics"
	"local-path-provisioner/internal/kube/kubetest"
)

// tries is a Provisioner that calls itself for each claim.
type tries func(context.Context)

func (tries) Wants(*corev1.PersistentVolumeClaim) bool               { return true }
func (tries) Refused(string)                                         {}
func (tries) Delete(context.Context, *corev1.PersistentVolume) error { return nil }

func (try tries) Provision(ctx context.Context, _ controller.ProvisionOptions) (*corev1.PersistentVolume, error) {
	try(ctx)
	return nil, task.ErrSkip
}

// runLibrary runs the real library on one claim, until stop. In a synctest bubble, a goroutine that outlives it fails the test.
func runLibrary(t *testing.T, try tries) (d *Dispatcher, stop func()) {
	client := kubetest.Client(kubetest.Node("n", "n"), kubetest.Claim(kubetest.Volume("db", "n", "x")),
		&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "class"}, Provisioner: kubetest.Provisioner})
	ctx, cancel := context.WithCancel(t.Context())
	cache, operations := kubetest.Unstarted(client)
	recorder, _ := kubetest.Events()
	d = New(cache, operations, Limits{Workers: 4, PerNode: 4}, recorder, metrics.New("test"))
	run := d.Prepare(ctx, client, try)
	if err := cache.Start(ctx); err != nil {
		t.Fatal(err)
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		run(ctx)
	}()
	time.Sleep(time.Second)
	return d, func() {
		cancel()
		<-ended
	}
}

func TestStopWaitsForTheWorkersAndLeavesNoGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var working atomic.Bool
		_, stop := runLibrary(t, func(ctx context.Context) {
			working.Store(true)
			<-ctx.Done()
			time.Sleep(time.Minute)
			working.Store(false)
		})
		if !working.Load() {
			t.Error("the claim was not tried")
		}
		if stop(); working.Load() {
			t.Error("a worker outlived the stop")
		}
	})
}

func TestAClaimThatWasTurnedAwayIsLookedAtAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var count atomic.Int32
		_, stop := runLibrary(t, func(context.Context) { count.Add(1) })
		defer stop()
		before := count.Load()
		if time.Sleep(time.Minute); count.Load() == before {
			t.Error("nobody looked at it again")
		}
	})
}

func TestTheBacklogIsPrunedWithoutAScrape(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, stop := runLibrary(t, func(context.Context) {})
		d.creates.offer(ticket{key: "ns/gone"})
		d.deletes.offer(ticket{key: "gone"})
		time.Sleep(time.Minute)
		if stop(); len(d.creates.entries) != 1 || len(d.deletes.entries) != 0 {
			t.Errorf("%d creates and %d deletes are left, want only the live claim", len(d.creates.entries), len(d.deletes.entries))
		}
	})
}
