package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/copies"
	"local-path-provisioner/internal/kube"
)

// liveVolume returns the Bound volume of which an orphan is, or may be, a copy.
func (o orphan) liveVolume(inv *inventory) (volume.Volume, bool) {
	names := []string{o.heldBy, o.Volume}
	if o.metadata != nil {
		names[1] = o.metadata.PV
	}
	for _, name := range names {
		if pv, ok := inv.cache.OurVolume(name); ok && pv.Status.Phase == corev1.VolumeBound && o.Node != sharedSite && !volume.FromPV(pv).Shared {
			return volume.FromPV(pv), true
		}
	}
	return volume.Volume{}, false
}

// rank compares the orphans that are copies of a live volume with the directory that its PV names.
func (s *session) rank(ctx context.Context, inv *inventory, orphans []orphan) ([]orphan, error) {
	finder, err := s.finder(inv)
	if err != nil {
		return nil, err
	}
	live, nodes := map[int]volume.Volume{}, sets.New[string]()
	var volumes []volume.Volume
	for i, o := range orphans {
		if v, ok := o.liveVolume(inv); ok {
			live[i], err = finder.Located(v)
			orphans[i].carried = errors.Is(err, kube.ErrNodeGone)
			volumes = append(volumes, live[i])
			nodes.Insert(live[i].Node.Name)
		}
	}
	found := finder.Ask(ctx, sets.List(nodes), volumes, nil)
	for i, v := range live {
		o := &orphans[i]
		o.rank = found.Rank(v, o.metadata, o.identity)
		o.carried = (o.carried || found.Proofs[v.PV] != nil) && o.metadata != nil && o.metadata.PV == v.PV
		switch o.rank {
		case copies.Newer:
			chosen := copies.Copy{Node: o.Node, Path: o.Path}
			o.held = fmt.Errorf("it is a newer copy than the one that claim %s has, as after a restore of etcd; `%s` adopts it", v.Claim, copies.PromoteCommand(v.Claim, chosen))
		case copies.Spare, copies.MayBeLast:
			if o.heldBy == v.PV {
				o.held = nil
			}
		default:
		}
	}
	return orphans, nil
}

// separate reports whether the disks have shown the orphan to be another directory than its live volume's.
func (o orphan) separate() bool { return o.rank == copies.Spare || o.rank == copies.MayBeLast }

// withoutOutranked leaves out the copies of a volume that has a better one among the orphans, and says so.
func (s *session) withoutOutranked(orphans []orphan) []orphan {
	all := slices.Clone(orphans)
	return slices.DeleteFunc(orphans, func(o orphan) bool {
		i := slices.IndexFunc(all, func(other orphan) bool { return other.outranks(o) })
		if i >= 0 {
			s.note("Passing over %s: %s is a newer copy of that volume.", o, all[i])
		}
		return i >= 0
	})
}

func (o orphan) outranks(other orphan) bool {
	return o.Volume != "" && o.Volume == other.Volume && !o.UnfinishedCopy && (o.Epoch > other.Epoch || o.Epoch == other.Epoch && other.leftByMove() && !o.leftByMove())
}
