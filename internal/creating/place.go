package creating

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/ownership/placement"
)

// Sites returns where the volume may go: on the given node or, for nil, on any that is eligible.
// On a shared filesystem the node is only the one that does the work.
func (r Request) Sites(cache *kube.Cache, node *corev1.Node) ([]placement.Site, error) {
	if r.Shared() {
		return []placement.Site{{Node: node, Bases: []string{r.Storage.SharedFileSystemPath}}}, nil
	}
	if node == nil {
		return placement.Eligible(cache.Nodes.List(), r.Class, r.Storage)
	}
	site, err := placement.SiteOn(node, r.Class, r.Storage)
	if err != nil {
		return nil, err
	}
	return []placement.Site{site}, nil
}

// Space is what a volume needs of its site, apart from the claim's request.
type Space struct {
	// DataBytes is what the volume starts with. It counts if it is more than the request.
	DataBytes int64
	// With are other volumes, by PV and Bytes, that must fit beside it.
	With []volume.Volume
	// MustFit refuses a disk without that space, whatever the class says.
	MustFit bool
}

// Place chooses among the sites, and returns the volume as it is to be made.
// Unless it fails, call done once the placer's allocations show the volume, or never will. Other volumes wait for that.
func (r Request) Place(ctx context.Context, placer *placement.Placer, sites []placement.Site, space Space) (v volume.Volume, done func(), err error) {
	choices := r.Class.Choices
	choices.RequireRoom = choices.RequireRoom || space.MustFit
	choice, err := placer.Place(ctx, placement.Request{
		Sites: sites, Shared: r.Shared(), PV: r.PV, Choices: choices,
		Bytes: max(r.PVOptions.Capacity.Value(), space.DataBytes), With: space.With,
	})
	if err != nil {
		return volume.Volume{}, nil, err
	}
	if v, err = r.volumeAt(choice.Node, choice.Base); err != nil {
		choice.Done()
		return volume.Volume{}, nil, err
	}
	return v, choice.Done, nil
}

func (r Request) volumeAt(node *corev1.Node, base string) (volume.Volume, error) {
	path, err := volume.Join(base, r.Dir, r.allBases)
	if err != nil {
		return volume.Volume{}, err
	}
	v := volume.Volume{
		PV: r.PV, Class: r.Class.Name, Claim: volume.Claim{Namespace: r.Claim.Namespace, Name: r.Claim.Name, UID: r.Claim.UID},
		Shared: r.Shared(), Base: base, Path: path, Bytes: r.PVOptions.Capacity.Value(), Choices: r.Class.Choices,
	}.On(node)
	if node != nil && !v.Shared {
		v.Node.LabelKey, v.Node.LabelValue = r.Class.NodeAffinityKey, node.Labels[r.Class.NodeAffinityKey]
	}
	return v, nil
}
