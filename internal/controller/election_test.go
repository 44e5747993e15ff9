package controller

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	clienttesting "k8s.io/client-go/testing"

	"local-path-provisioner/internal/kube/kubetest"
)

type replica struct {
	leading atomic.Bool
	terms   atomic.Int32
	stop    func()
	gate    writeGate
}

// runReplica takes part in the election, and needs windDown to stop its work.
func runReplica(t *testing.T, client kubernetes.Interface, name string, windDown time.Duration) *replica {
	ctx, cancel := context.WithCancel(t.Context())
	r := &replica{stop: cancel}
	go func() {
		err := election{Client: client, Namespace: "system", Name: "lease", Identity: name, Log: kubetest.Log(), Gate: &r.gate}.Run(ctx, func(ctx context.Context) {
			r.leading.Store(true)
			r.terms.Add(1)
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

// send reports whether a request of the replica's gets as far as the API server.
func (r *replica) send(method string) (arrived bool) {
	server := promhttp.RoundTripperFunc(func(*http.Request) (*http.Response, error) {
		arrived = true
		return nil, errors.New("no answer")
	})
	_, _ = r.gate.wrap(server).RoundTrip(httptest.NewRequest(method, "/api/v1/persistentvolumes", nil)) //nolint:bodyclose,noctx // It has no response.
	return arrived
}

// A freeze is played by holding the elector up, in a call that does not heed its deadline.
func TestThawedLeaderWritesNothingAndStartsAfresh(t *testing.T) {
	for name, writesFirst := range map[string]bool{"a worker wakes first": true, "the elector wakes first and finds the lease free": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var frozen atomic.Bool
				client := kubetest.Client()
				client.PrependReactor("update", "leases", func(clienttesting.Action) (bool, runtime.Object, error) {
					if frozen.Swap(false) {
						time.Sleep(2 * leaseDuration)
					}
					return false, nil, nil
				})
				leader := runReplica(t, client, "leader", 5*time.Second)
				if time.Sleep(time.Minute); !leader.send(http.MethodPost) {
					t.Fatal("a leader with a current lease cannot write")
				}
				frozen.Store(true)
				if time.Sleep(leaseDuration); writesFirst && (leader.send(http.MethodPost) || !leader.send(http.MethodGet)) {
					t.Error("with a lapsed lease, want reads and no writes")
				}
				if time.Sleep(time.Minute); leader.terms.Load() != 2 || !leader.send(http.MethodPost) {
					t.Errorf("it has started to lead %d times, want twice, and then writes again", leader.terms.Load())
				}
			})
		})
	}
}

func TestIdleLeaderSeldomWritesAndKeepsItsLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var writes atomic.Int32
		client := kubetest.Client()
		client.PrependReactor("update", "leases", func(clienttesting.Action) (bool, runtime.Object, error) {
			writes.Add(1)
			return false, nil, nil
		})
		leader, standby := runReplica(t, client, "leader", 0), runReplica(t, client, "standby", 0)
		if time.Sleep(time.Hour); writes.Load() > 360 || leader.terms.Load() != 1 || standby.terms.Load() != 0 {
			t.Errorf("in an idle hour: %d writes, and the two led %d and %d times", writes.Load(), leader.terms.Load(), standby.terms.Load())
		}
		writes.Store(0)
		for range 10 {
			leader.send(http.MethodPost)
			time.Sleep(time.Second)
		}
		if writes.Load() < 10 {
			t.Errorf("a busy leader renewed %d times in 10 s", writes.Load())
		}
	})
}
