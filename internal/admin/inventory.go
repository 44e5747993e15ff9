package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/ownership"
)

// Holder is a directory that a PV of any provisioner names, or that a helper is working on.
type Holder struct {
	// Volume has the name that its node has today.
	volume.Volume
	// Stored is its PV, or nil for a helper's directory.
	Stored *corev1.PersistentVolume
	// Lost says why no node could be found for it.
	Lost error
}

// AwaitsPurge reports whether the PV only stands for an archive, or a retired copy, until its purge.
func (h Holder) AwaitsPurge() bool { return h.Stored != nil && volume.TimesAnArchive(h.Stored) }

func (h Holder) String() string {
	if h.Stored == nil {
		return "a helper pod that is at work"
	}
	return "PV " + h.PV
}

// Inventory is the cluster's nodes and directories at one moment.
type Inventory struct {
	ownership.State
	Holders []Holder
	// Planned are the volumes that this command is about to make.
	Planned []volume.Volume
}

// ListVolumes reads only the nodes and PVs, which is too little to tell an orphan.
func (s *Session) ListVolumes(ctx context.Context) (*Inventory, error) {
	inv := s.newInventory()
	if err := s.addVolumes(ctx, inv); err != nil {
		return nil, err
	}
	return inv, nil
}

// ListHolders reads all that can hold a directory. It reads the helpers before the PVs, since one goes only after its PV is stored.
func (s *Session) ListHolders(ctx context.Context) (*Inventory, error) {
	inv := s.newInventory()
	if err := inv.Cache.ListClaims(ctx, s.Client); err != nil {
		return nil, err
	}
	operations, err := s.Operations(ctx)
	if err != nil {
		return nil, err
	}
	inv.Operations = operations
	if err := s.addVolumes(ctx, inv); err != nil {
		return nil, err
	}
	for _, op := range operations.List(task.Filter{}) {
		if op.Action.Durable() || !op.State.Ended() {
			inv.add(op.Volume, nil)
		}
	}
	return inv, nil
}

// ListSnapshots is ListVolumes with the claims, the classes and the objects of snapshots.
func (s *Session) ListSnapshots(ctx context.Context) (*Inventory, error) {
	inv := s.newInventory()
	if err := s.AddSnapshots(ctx, inv.Cache); err != nil {
		return nil, err
	}
	if err := inv.Cache.ListClaims(ctx, s.Client); err != nil {
		return nil, err
	}
	return inv, s.addVolumes(ctx, inv)
}

// AddSnapshots gives a cache the objects of snapshots.
func (s *Session) AddSnapshots(ctx context.Context, cache *kube.Cache) error {
	if s.Snapshots == nil {
		return kube.ErrSnapshotsOff
	}
	return cache.ListSnapshots(ctx, s.Snapshots)
}

func (s *Session) newInventory() *Inventory {
	cache := kube.NewCache(s.Client, logrus.StandardLogger(), s.Provisioner)
	cache.CapacityProvisioner = s.CapacityProvisioner
	return &Inventory{State: ownership.State{Cache: cache}}
}

func (s *Session) addVolumes(ctx context.Context, inv *Inventory) error {
	if err := inv.Cache.ListVolumes(ctx, s.Client); err != nil {
		return err
	}
	for _, pv := range inv.Cache.Volumes.List() {
		inv.add(volume.FromPV(pv), pv)
		if source, moving := volume.MoveSource(pv); moving {
			inv.add(source, pv)
		}
	}
	return nil
}

func (inv *Inventory) add(v volume.Volume, pv *corev1.PersistentVolume) {
	if v.Path == "" {
		return
	}
	h := Holder{Volume: v, Stored: pv}
	if v.Shared {
		h.Node = volume.Node{}
	} else if node, err := inv.Cache.Nodes.Locate(v.Node); err != nil {
		h.Lost = err
	} else {
		h.Node.Name = node.Name
	}
	inv.Holders = append(inv.Holders, h)
}

// Ours reports whether the holder is a PV of the install's.
func (inv *Inventory) Ours(h Holder) bool {
	return h.Stored != nil && volume.MadeBy(h.Stored, inv.Cache.Provisioner)
}

// Allocated implements placement.Allocations.
func (inv *Inventory) Allocated(node *corev1.Node) (stored, coming []volume.Volume) {
	for _, v := range inv.Planned {
		if node == nil && v.Shared || node != nil && !v.Shared && v.Node.Name == node.Name {
			coming = append(coming, v)
		}
	}
	return append(slices.DeleteFunc(inv.Cache.OurVolumesOn(node), volume.Volume.IsArchive), inv.Cache.StandbysOn(node)...), coming
}

// StandbysAt returns the directories of the install's standbys at a site.
func (inv *Inventory) StandbysAt(site string) []volume.Volume {
	node, _ := inv.Cache.Nodes.Get(site)
	return inv.Cache.StandbysOn(node)
}

// StandbyOver returns a standby of any provisioner whose directory on a node is that one, or lies in or around it.
func (inv *Inventory) StandbyOver(node, dir string) (volume.Volume, bool) {
	for _, pv := range inv.Cache.Volumes.Overlapping(dir) {
		if standby, ok := volume.StandbyOf(pv); ok && standby.Copy.Node.Name == node && volume.Overlap(standby.Copy.Path, dir) {
			return standby.Copy, true
		}
	}
	return volume.Volume{}, false
}

// BasesBySite returns the base paths in the config, and those that the install's PVs name.
func (inv *Inventory) BasesBySite(cfg config.Config) map[string][]string {
	bases := map[string][]string{}
	add := func(site, base string) {
		if base != "" && !slices.Contains(bases[site], base) {
			bases[site] = append(bases[site], base)
		}
	}
	nodes := slices.DeleteFunc(inv.Cache.Nodes.List(), kube.Windows)
	for _, storage := range cfg.Storages() {
		add(SharedSite, storage.SharedFileSystemPath)
		for _, node := range nodes {
			for _, base := range storage.PathsFor(node.Name, node.Labels) {
				add(node.Name, base)
			}
		}
	}
	for _, h := range inv.Holders {
		if inv.Ours(h) && h.Lost == nil {
			add(h.Node.Name, h.Base)
		}
	}
	for _, node := range nodes {
		for _, standby := range inv.Cache.StandbysOn(node) {
			add(node.Name, standby.Base)
		}
	}
	return bases
}

// CheckReachable says why no helper can run at a site.
func (inv *Inventory) CheckReachable(site string) error {
	if site == SharedSite || inv.Cache.Nodes.IsReady(site) {
		return nil
	}
	return errors.New("the node is not Ready")
}

// CheckNode refuses a name that no node has. It lets the empty one pass.
func (inv *Inventory) CheckNode(name string) error {
	if _, ok := inv.Cache.Nodes.Get(name); name != "" && !ok {
		return fmt.Errorf("there is no node %q", name)
	}
	return nil
}
