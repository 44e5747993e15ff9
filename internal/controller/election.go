package controller

import (
	"context"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/retry"

	"local-path-provisioner/internal/kube"
)

// A standby tries every retryPeriod plus up to 120% jitter. It so takes a released lease within 2 s, and that of a
// killed leader within 20 s.
const (
	leaseDuration = 16 * time.Second
	renewDeadline = 8 * time.Second
	retryPeriod   = 900 * time.Millisecond
	// idleRenewal is the least time between two renewals by a leader that writes nothing else. Each is a write to the
	// control plane's disk, which may be an SD card.
	idleRenewal = 10 * time.Second
)

// leaseRequestTimeout is for the client. It leaves time for a second try at renewing when the first hangs.
const leaseRequestTimeout = renewDeadline / 2

// election is one replica's part in the choice of a leader.
type election struct {
	// Client should have a rate limit of its own, so that a burst of work cannot cost the lease.
	Client                    kubernetes.Interface
	Namespace, Name, Identity string
	Log                       logrus.FieldLogger
	Gate                      *writeGate
}

// Permitted reports whether the account may hold the lease.
func (e election) Permitted(ctx context.Context) (bool, error) {
	for verb, name := range map[string]string{"get": e.Name, "update": e.Name, "create": ""} {
		permission := authorizationv1.ResourceAttributes{Namespace: e.Namespace, Verb: verb, Group: "coordination.k8s.io", Resource: "leases", Name: name}
		if allowed, err := kube.May(ctx, e.Client, permission); !allowed {
			return false, err
		}
	}
	return true, nil
}

// Run calls lead each time that this replica wins, until ctx ends. Losing the lease ends that call and not the process,
// since the kubelet would delay each further restart while the API server comes and goes.
func (e election) Run(ctx context.Context, lead func(context.Context)) error {
	for ctx.Err() == nil {
		if err := e.campaign(ctx, lead); err != nil {
			return err
		}
	}
	return nil
}

func (e election) campaign(ctx context.Context, lead func(context.Context)) error {
	standing, resign := context.WithCancel(ctx)
	defer resign()
	lease := &timedLease{resign: resign, Interface: &resourcelock.LeaseLock{
		LeaseMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: e.Name}, Client: e.Client.CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: e.Identity},
	}}
	won := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock:          lease,
		LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(leading context.Context) { won <- leading },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return fmt.Errorf("leader election: %w", err)
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		elector.Run(standing)
	}()
	select {
	case leading := <-won:
		e.Log.Info("Leading")
		e.Gate.held.Store(lease)
		lead(leading)
		e.Gate.held.Store(nil)
		e.Log.Info("No longer leading")
	case <-ended:
	}
	<-ended
	if ctx.Err() != nil {
		e.release(ctx)
	}
	return nil
}

// release hands the lease over once the work has stopped. client-go's own release would not wait for that.
func (e election) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	leases := e.Client.CoordinationV1().Leases(e.Namespace)
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		lease, err := leases.Get(ctx, e.Name, metav1.GetOptions{})
		if err != nil || lease.Spec.HolderIdentity == nil || *lease.Spec.HolderIdentity != e.Identity {
			return err
		}
		lease.Spec.HolderIdentity = new("")
		_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
		return err
	})
	if err != nil {
		e.Log.WithError(err).Warn("Could not release the lease; it will expire")
	}
}
