package kube

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

// Bound is the volume of a claim, with its base path and the node on which to work on it.
type Bound struct {
	volume.Volume
	// Metadata describes the claim and the PV as they are now.
	Metadata *wire.Metadata
}

// Bound reads the claim from the API server, since the cache drops its labels.
func (c *Cache) Bound(ctx context.Context, client kubernetes.Interface, cfg config.Config, ref volume.Claim) (b Bound, err error) {
	claim, err := client.CoreV1().PersistentVolumeClaims(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil {
		return b, err
	}
	pv, ok := c.OurVolume(claim.Spec.VolumeName)
	if !ok || volume.FromPV(pv).Claim.UID != claim.UID {
		return b, fmt.Errorf("it is not bound to a volume of provisioner %s", c.Provisioner)
	}
	v := volume.FromPV(pv)
	if v.Base, err = volume.RemovalBase(v, cfg); err != nil {
		return b, fmt.Errorf("its directory is not this provisioner's: %w", err)
	}
	node, err := c.Nodes.Host(v)
	if err != nil {
		return b, fmt.Errorf("it is at %s: %w", v.Where(), err)
	}
	return Bound{Volume: v.On(node), Metadata: v.Metadata(volume.OptionsOf(pv), claim.ObjectMeta)}, nil
}

// Guard keeps work from starting on a directory that its volume has left. Once it has started, it holds the directory.
func (b Bound) Guard(client kubernetes.Interface) *task.Guard {
	return &task.Guard{Confirm: func(ctx context.Context) error {
		pv, err := client.CoreV1().PersistentVolumes().Get(ctx, b.PV, metav1.GetOptions{})
		if err == nil && (pv.UID != b.UID || pv.Status.Phase != corev1.VolumeBound) {
			err = errors.New("the volume has just been moved or deleted")
		}
		return err
	}}
}
