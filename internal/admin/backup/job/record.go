package job

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
)

const recordWithin = 20 * time.Second

// record changes annotations of a claim's PV. It outlasts an interrupt, and the moment in which a move has replaced the PV.
func (r *run) record(ctx context.Context, c *Claim, annotations kube.Fields) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), recordWithin)
	defer cancel()
	patch := kube.Fields{"metadata": kube.Fields{"annotations": annotations}}
	err := retry.OnError(wait.Backoff{Steps: 5, Duration: 250 * time.Millisecond, Factor: 2}, func(error) bool { return ctx.Err() == nil }, func() error {
		return kube.Patch(ctx, r.Session.Client.CoreV1().PersistentVolumes().Patch, c.PV.Name, patch)
	})
	if kube.IgnoreNotFound(err) != nil {
		r.fail(fmt.Errorf("noting the outcome for claim %s on its PV: %w", c.volume.Claim, err))
	}
}

func (r *run) recordFailure(ctx context.Context, claims []*Claim, key string, cause error) {
	failure := volume.Failure{Time: time.Now(), Cause: wire.LastLines(cause.Error())}
	if errors.Is(cause, context.Canceled) {
		failure.Cause = "the job was stopped"
	}
	for _, c := range claims {
		r.record(ctx, c, kube.Fields{key: failure.Encode()})
	}
}
