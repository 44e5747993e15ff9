package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/helperpod"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/ownership"
)

// sharedSite stands where a node's name would, for the shared filesystem.
const sharedSite = ""

func siteName(node string) string {
	if node == sharedSite {
		return "(shared)"
	}
	return node
}

// holder is a directory that a PV of any provisioner names, or that a helper is working on.
type holder struct {
	// Volume has the name that its node has today.
	volume.Volume
	// pv is nil for a helper's directory.
	pv *corev1.PersistentVolume
	// lost says why no node could be found for it.
	lost error
}

// inventory is the cluster's nodes and directories at one moment.
type inventory struct {
	cache   *kube.Cache
	owners  ownership.State
	holders []holder
}

// listVolumes reads only the nodes and PVs, which is too little to tell an orphan.
func (s *session) listVolumes(ctx context.Context) (*inventory, error) {
	inv := s.newInventory()
	return inv, inv.listVolumes(ctx, s.client)
}

// listHolders reads all that can hold a directory. It reads the helpers before the PVs, since one goes only after its PV is stored.
func (s *session) listHolders(ctx context.Context) (inv *inventory, err error) {
	inv = s.newInventory()
	if err := inv.cache.ListClaims(ctx, s.client); err != nil {
		return nil, err
	}
	if inv.owners.Operations, err = helperpod.ListAll(ctx, s.client); err != nil {
		return nil, err
	}
	if err := inv.listVolumes(ctx, s.client); err != nil {
		return nil, err
	}
	for _, op := range inv.owners.Operations.List(task.Filter{}) {
		if op.Action.Durable() || !op.State.Ended() {
			inv.add(op.Volume, nil)
		}
	}
	return inv, nil
}

func (s *session) newInventory() *inventory {
	cache := kube.NewCache(s.client, logrus.StandardLogger(), s.install.Provisioner)
	cache.CapacityProvisioner = s.install.Flags.CapacityProvisioner
	return &inventory{cache: cache, owners: ownership.State{Cache: cache}}
}

func (inv *inventory) listVolumes(ctx context.Context, client kubernetes.Interface) error {
	err := inv.cache.ListVolumes(ctx, client)
	for _, pv := range inv.cache.Volumes.List() {
		inv.add(volume.FromPV(pv), pv)
		if source, moving := volume.MoveSource(pv); moving {
			inv.add(source, pv)
		}
	}
	return err
}

func (inv *inventory) add(v volume.Volume, pv *corev1.PersistentVolume) {
	if v.Path == "" {
		return
	}
	h := holder{Volume: v, pv: pv}
	if v.Shared {
		h.Node = volume.Node{}
	} else if node, err := inv.cache.Nodes.Locate(v.Node); err != nil {
		h.lost = err
	} else {
		h.Node.Name = node.Name
	}
	inv.holders = append(inv.holders, h)
}

func (h holder) isReminder() bool { return h.pv != nil && volume.TimesAnArchive(h.pv) }

func (h holder) String() string {
	if h.pv == nil {
		return "a helper pod that is at work"
	}
	return "PV " + h.PV
}

// orphanAt describes a directory for package ownership.
func orphanAt(site, base, dir string) ownership.Directory {
	return ownership.Directory{Orphan: true, Volume: volume.Volume{Node: volume.Node{Name: site}, Shared: site == sharedSite, Base: base, Path: dir}}
}

// mayBeAt reports whether a volume's directory may be on a site's disks.
func (inv *inventory) mayBeAt(site string, v volume.Volume) bool {
	return inv.owners.MayShareDisk(orphanAt(site, "", ""), v)
}

// reminderOf returns the PV that will have an archive purged, or nil.
func (inv *inventory) reminderOf(site, dir string) *corev1.PersistentVolume {
	for _, pv := range inv.cache.Volumes.Overlapping(dir) {
		if v := volume.FromPV(pv); volume.TimesAnArchive(pv) && v.Path == dir && inv.mayBeAt(site, v) {
			return pv
		}
	}
	return nil
}

// reachable says why no helper can run at a site.
func (inv *inventory) reachable(site string) error {
	if site == sharedSite || inv.cache.Nodes.IsReady(site) {
		return nil
	}
	return errors.New("the node is not Ready")
}

func (inv *inventory) checkNode(name string) error {
	if _, ok := inv.cache.Nodes.Get(name); name != "" && !ok {
		return fmt.Errorf("there is no node %q", name)
	}
	return nil
}
