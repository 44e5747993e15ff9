package admin

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/cluster"
	"local-path-provisioner/internal/layout"
	"local-path-provisioner/internal/podspec"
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
	nodes   cluster.Nodes
	holders []holder
}

func (s *session) listVolumes(ctx context.Context) (*inventory, error) {
	nodes, err := s.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	// The controller's cache, filled once, so that a volume's node is found by the controller's rules.
	inv := &inventory{nodes: cluster.NewNodes(s.client, logrus.StandardLogger())}
	for i := range nodes.Items {
		if err := inv.nodes.Informer.GetStore().Add(&nodes.Items[i]); err != nil {
			return nil, err
		}
	}
	pvs, err := s.client.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for i := range pvs.Items {
		inv.add(record.FromPV(&pvs.Items[i]), &pvs.Items[i])
	}
	return inv, nil
}

// listHolders adds the volumes that are being made. It reads the helpers first: one goes only after its PV is stored.
func (s *session) listHolders(ctx context.Context) (*inventory, error) {
	pods, err := s.client.CoreV1().Pods("").List(ctx, metav1.ListOptions{LabelSelector: podspec.LabelManagedBy + "=" + podspec.Binary})
	if err != nil {
		return nil, err
	}
	inv, err := s.listVolumes(ctx)
	if err != nil {
		return nil, err
	}
	for i := range pods.Items {
		note, err := podspec.NoteOf(&pods.Items[i])
		if err == nil && (note.Action.Durable() || !podspec.Judge(&pods.Items[i], note).State.Ended()) {
			inv.add(note.Volume, nil)
		}
	}
	return inv, nil
}

func (inv *inventory) add(v record.Volume, pv *corev1.PersistentVolume) {
	if v.Path == "" {
		return
	}
	h := holder{Volume: v, pv: pv}
	if v.Shared {
		h.Node = record.Node{}
	} else if node, err := inv.nodes.Locate(v.Node); err != nil {
		h.lost = err
	} else {
		h.Node.Name = node.Name
	}
	inv.holders = append(inv.holders, h)
}

// isReminder reports whether the PV only stands for an archive until its purge.
func (h holder) isReminder() bool {
	return h.pv != nil && h.IsArchive() && strings.HasPrefix(h.PV, record.ArchivePVName("")) && h.pv.Status.Phase != corev1.VolumeBound
}

// mayBeAt errs towards yes. A path that holds its PV's name is that PV's on every node, since a base may be one
// network filesystem that the config takes for many disks.
func (h holder) mayBeAt(site string) bool {
	return site == sharedSite || h.Shared || h.lost != nil || h.Node.Name == site || h.PV != "" && strings.Contains(h.Path, h.PV)
}

func (h holder) String() string {
	if h.pv == nil {
		return "a helper pod that is at work"
	}
	return "PV " + h.PV
}

// holderOf returns a holder of a directory that is, holds or lies in dir. An archive's reminder is none.
func (inv *inventory) holderOf(site, dir string) (holder, bool) {
	for _, h := range inv.holders {
		if layout.Overlap(h.Path, dir) && h.mayBeAt(site) && !h.isReminder() {
			return h, true
		}
	}
	return holder{}, false
}

// reminderOf returns the PV that will have an archive purged, or nil.
func (inv *inventory) reminderOf(site, dir string) *corev1.PersistentVolume {
	for _, h := range inv.holders {
		if h.isReminder() && h.Path == dir && h.mayBeAt(site) {
			return h.pv
		}
	}
	return nil
}

// reachable says why no helper can run at a site.
func (inv *inventory) reachable(site string) error {
	if site == sharedSite || inv.nodes.IsReady(site) {
		return nil
	}
	return errors.New("the node is not Ready")
}

func (inv *inventory) checkNode(name string) error {
	if _, ok := inv.nodes.Get(name); name != "" && !ok {
		return fmt.Errorf("there is no node %q", name)
	}
	return nil
}
