//go:build linux

package standby

import (
	"context"
	"path"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/transfer"
	"local-path-provisioner/internal/node/volumedir"
)

// seed fills an empty standby from an earlier copy of its volume on the same node, such as the one that a failover has left.
// The first sync then sends only what differs. If this fails, it sends more.
func (w *worker) seed(m *member) {
	if empty, _ := m.dir.Empty(); !empty || volumedir.CheckOwner(m.place) != nil {
		return
	}
	place, found := w.node.latestCopy(m)
	if !found {
		return
	}
	if err := copyTree(w.ctx, place, m); err != nil {
		w.node.say(w.group, "%q could not be filled from %q: %v", m.Path, place, err)
	} else if empty, _ := m.dir.Empty(); !empty {
		w.node.say(w.group, "filled %q from %q", m.Path, place)
	}
}

func (n *Node) latestCopy(m *member) (latest volumedir.Place, found bool) {
	epoch := int64(-1)
	for _, base := range n.Bases {
		// A base that cannot be read has no copy to offer.
		copies, _ := volumedir.Copies(base, func(c wire.Metadata) bool { return c.PV == m.Proof.PV && !c.Partial() })
		for _, c := range copies {
			if place, err := volumedir.AtOrArchived(base, path.Join(base, c.Directory)); err == nil && c.Epoch > epoch {
				latest, epoch, found = place, c.Epoch, true
			}
		}
	}
	return latest, found
}

func copyTree(ctx context.Context, from volumedir.Place, to *member) error {
	dir, err := from.OpenOrMount()
	if err != nil {
		return err
	}
	defer dir.Close()
	size, err := fstree.Measure(ctx, dir)
	if err != nil {
		return err
	}
	mirror, err := transfer.NewMirror(transfer.Tree{Dir: dir, AtRest: true}, to.dir, size, nil, new(transfer.Counters))
	if err != nil {
		return err
	}
	mirror.Allow = func(bytes int64) error {
		// A removal may be waiting for the lock.
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return to.space.Check(bytes)
	}
	_, err = mirror.Pass()
	return err
}
