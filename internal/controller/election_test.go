package controller

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	clienttesting "k8s.io/client-go/testing"

	"local-path-provisioner/internal/kube/kubetest"
)

type replica struct {
	leading atomic.Bool
	stop    func()
}

// runReplica takes part in the election, and needs windDown to stop its work.
func runReplica(t *testing.T, client kubernetes.Interface, name string, windDown time.Duration) *replica {
	ctx, cancel := context.WithCancel(t.Context())
	r := &replica{stop: cancel}
	go func() {
		err := election{Client: client, Namespace: "system", Name: "lease", Identity: name, Log: kubetest.Log()}.Run(ctx, func(ctx context.Context) {
			r.leading.Store(true)
			<-ctx.Done()
			time.Sleep(windDown)
			r.leading.Store(false)
		})
		if err != nil {
			t.Error(err)
		}
	}()
	t.Cleanup(func() { time.Sleep(time.Minute) })
	time.Sleep(time.Second)
	return r
}

func TestLeaseIsHandedOverOnlyOnceTheWorkHasStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := kubetest.Client()
		first, second := runReplica(t, client, "first", 5*time.Second), runReplica(t, client, "second", 0)
		first.stop()
		if time.Sleep(4 * time.Second); !first.leading.Load() || second.leading.Load() {
			t.Fatal("the standby leads while the leader still works")
		}
		if time.Sleep(4 * time.Second); !second.leading.Load() {
			t.Error("the standby waits for the lease to run out")
		}
	})
}

func TestAbsentAPIServerPausesTheLeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var away atomic.Bool
		client := kubetest.Client()
		client.PrependReactor("*", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
			return away.Load(), nil, errors.New("connection refused")
		})
		only := runReplica(t, client, "only", 0)
		away.Store(true)
		if time.Sleep(leaseDuration); only.leading.Load() {
			t.Fatal("it leads without a lease")
		}
		away.Store(false)
		if time.Sleep(3 * time.Second); !only.leading.Load() {
			t.Error("it does not lead again")
		}
	})
}
