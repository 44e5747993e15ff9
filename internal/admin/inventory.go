package admin

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/cluster"
	"local-path-provisioner/internal/ledger"
	"local-path-provisioner/internal/record"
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
	record.Volume
	// pv is nil for a helper's directory.
	pv *corev1.PersistentVolume
	// lost says why no node could be found for it.
	lost error
}

// inventory is the cluster's nodes and directories at one moment.
type inventory struct {
	cache   *cluster.Cache
	ledger  *ledger.Ledger
	holders []holder
}

// listVolumes reads only the nodes and PVs, which is too little to tell an orphan.
func (s *session) listVolumes(ctx context.Context) (*inventory, error) {
	snapshot := cluster.NewSnapshot(s.client, s.install.Provisioner)
	if err := snapshot.ListVolumes(ctx); err != nil {
		return nil, err
	}
	return newInventory(snapshot.Cache), nil
}

// listHolders reads all that can hold a directory.
func (s *session) listHolders(ctx context.Context) (*inventory, error) {
	snapshot := cluster.NewSnapshot(s.client, s.install.Provisioner)
	if err := snapshot.ListAll(ctx); err != nil {
		return nil, err
	}
	return newInventory(snapshot.Cache), nil
}

func newInventory(cache *cluster.Cache) *inventory {
	inv := &inventory{cache: cache, ledger: ledger.Over(cache)}
	for _, pv := range cache.Volumes.List() {
		inv.add(record.FromPV(pv), pv)
	}
	for _, helper := range cache.Helpers.All() {
		if helper.Action.Durable() || !helper.Verdict().State.Ended() {
			inv.add(helper.Volume, nil)
		}
	}
	return inv
}

func (inv *inventory) add(v record.Volume, pv *corev1.PersistentVolume) {
	if v.Path == "" {
		return
	}
	h := holder{Volume: v, pv: pv}
	if v.Shared {
		h.Node = record.Node{}
	} else if node, err := inv.cache.Nodes.Locate(v.Node); err != nil {
		h.lost = err
	} else {
		h.Node.Name = node.Name
	}
	inv.holders = append(inv.holders, h)
}

func (h holder) isReminder() bool { return h.pv != nil && record.TimesAnArchive(h.pv) }

func (h holder) String() string {
	if h.pv == nil {
		return "a helper pod that is at work"
	}
	return "PV " + h.PV
}

// orphanAt describes a directory for the ledger.
func orphanAt(site, base, dir string) ledger.Directory {
	return ledger.Directory{Orphan: true, Volume: record.Volume{Node: record.Node{Name: site}, Shared: site == sharedSite, Base: base, Path: dir}}
}

// mayBeAt reports whether a volume's directory may be on a site's disks.
func (inv *inventory) mayBeAt(site string, v record.Volume) bool {
	return inv.ledger.MayShareDisk(orphanAt(site, "", ""), v)
}

// reminderOf returns the PV that will have an archive purged, or nil.
func (inv *inventory) reminderOf(site, dir string) *corev1.PersistentVolume {
	for _, pv := range inv.cache.Volumes.Overlapping(dir) {
		if v := record.FromPV(pv); record.TimesAnArchive(pv) && v.Path == dir && inv.mayBeAt(site, v) {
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
