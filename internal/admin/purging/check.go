package purging

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/copies"
)

// facts is what the cluster and the disks say of the volumes that some copies belong to.
type facts struct {
	copies.Finder
	findings copies.Findings
}

// gather has each of those volumes prove itself. It reads the cluster again afterwards, since that takes a while.
func gather(ctx context.Context, s *admin.Session, all []Copy) (facts, error) {
	inv, err := s.ListVolumes(ctx)
	if err != nil {
		return facts{}, err
	}
	finder, err := s.Finder(inv)
	if err != nil {
		return facts{}, err
	}
	var volumes []volume.Volume
	asked, nodes := sets.New[string](), sets.New[string]()
	for _, c := range all {
		pv, exists := inv.Cache.Volumes.Get(c.Volume)
		if !exists || asked.Has(c.Volume) {
			continue
		}
		asked.Insert(c.Volume)
		if v, err := finder.Located(volume.FromPV(pv)); err == nil && !v.Shared {
			volumes = append(volumes, v)
			nodes.Insert(v.Node.Name)
		}
	}
	findings := finder.Ask(ctx, sets.List(nodes), volumes, nil)
	if inv, err = s.ListHolders(ctx); err != nil {
		return facts{}, err
	}
	finder.Cache = inv.Cache
	return facts{finder, findings}, nil
}

// check says why a copy is kept. One may go only after a better one has been seen, or when its volume has been deleted.
func (f facts) check(c Copy) error {
	pv, exists := f.Cache.Volumes.Get(c.Volume)
	var err error
	switch {
	case c.PurgePV != nil && volume.Reclaimable(c.PurgePV):
		return fmt.Errorf("the controller is purging it already; see the events of PV %s", c.PurgePV.Name)
	case c.Found.MetadataError != "":
		return fmt.Errorf("its metadata file cannot be read: %s; `orphans remove` removes it all the same", copies.Quote(c.Found.MetadataError))
	case f.isMoving(c):
		return errors.New("its volume is being moved or switched to another copy; try again when that has ended")
	case exists:
		err = f.checkVolume(c, pv)
	default:
		err = f.checkDeleted(c)
	}
	if err != nil || c.NodeGone {
		return err
	}
	return cmp.Or(c.Unseen, c.Held)
}

func (f facts) isMoving(c Copy) bool {
	if _, moving := f.Cache.MoveOf(c.Volume); moving {
		return true
	}
	pv, exists := f.Cache.Volumes.Get(c.Volume)
	return exists && pv.Annotations[move.AnnRequest] != ""
}

// checkVolume fails unless the volume has proved itself in another directory, and the copy is no newer than that.
func (f facts) checkVolume(c Copy, pv *corev1.PersistentVolume) error {
	v, lost := f.Located(volume.FromPV(pv))
	switch {
	case volume.Reclaimable(pv):
		return errors.New("its volume is being deleted; try again when that has ended")
	case v.Shared:
		return fmt.Errorf("PV %s still names its volume, as after a restore of etcd, so this may be that volume's data", v.PV)
	case c.Epoch > v.Epoch, volume.DiskStateOf(pv) == volume.Outdated:
		return fmt.Errorf("the disks are ahead of the cluster, as after a restore of etcd, so it may be needed; `copies %s -n %s` compares them", c.Claim, c.Namespace)
	}
	proof, answered := f.findings.Proofs[v.PV]
	if !answered {
		proof = cmp.Or(lost, f.findings.Unanswered[v.Node.Name], errors.New("its node has not answered"))
	}
	if proof != nil {
		return fmt.Errorf("it may be all that is left of its volume, which cannot be seen at %s: %s", copies.Quote(v.Where()), copies.Quote(proof.Error()))
	}
	if c.Unseen == nil && f.findings.Rank(v, c.Found.Metadata, c.Found.Identity) != copies.Spare {
		return fmt.Errorf("it may be the very directory that PV %s names", v.PV)
	}
	return nil
}

// checkDeleted fails if a volume without a PV may not have been deleted on purpose.
func (f facts) checkDeleted(c Copy) error {
	if _, named := f.Cache.Claims.Naming(volume.Volume{PV: c.Volume, Claim: c.claim()}); named {
		return fmt.Errorf("claim %s lacks its PV %s, so this may be all that is left of it", c.claim(), c.Volume)
	}
	if c.PurgePV != nil && c.PurgePV.Annotations[volume.AnnMayBeLast] != "" {
		return errors.New("its volume went without its data having been found, so this may be all that is left of it; `orphans remove` removes it all the same")
	}
	return nil
}

// mayLose knows only a volume's last switch, so it takes any earlier one for one that passed writes over.
func (f facts) mayLose(c Copy) Loss {
	pv, exists := f.Cache.Volumes.Get(c.Volume)
	if !exists {
		return Claim
	}
	// A failover or a promotion sets no time for a purge.
	ofLastSwitch := volume.ArchivePVName(volume.RetiredPVName(pv.Name, pv.Annotations[move.AnnSwitched]))
	if c.PurgePV != nil && c.PurgePV.Name == ofLastSwitch && pv.Annotations[move.AnnRolledBack] == "" {
		return Nothing
	}
	return Writes
}
