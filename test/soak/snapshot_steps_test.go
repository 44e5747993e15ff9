//go:build soak

package soak

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// This file has the steps by which members take, use and delete snapshots.

func takeSnapshot(ctx context.Context, m *member) (err error) {
	m.taken, err = m.s.takeSnapshot(ctx, m.life, m.newest)
	return err
}

// rollBack awaits the volume with its snapshot's data, and what it held in the archive.
func rollBack(ctx context.Context, m *member) (err error) {
	if m.newest, m.former, err = m.s.rollBack(ctx, m.life, m.newest, m.taken); err != nil {
		return err
	}
	return m.s.awaitPVGone(ctx, m.former.pv)
}

// keepSnapshot wants the snapshot ready and whole now, and leaves it for the audit.
func keepSnapshot(ctx context.Context, m *member) error {
	m.snapshots = append(m.snapshots, m.taken)
	return m.s.awaitSnapshot(ctx, m.taken)
}

func discardSnapshot(ctx context.Context, m *member) error {
	return m.s.discardSnapshot(ctx, m.life, m.taken)
}

// giveUpSnapshot deletes a VolumeSnapshot whose data is gone.
func giveUpSnapshot(ctx context.Context, m *member) error {
	return persist(ctx, "deleting VolumeSnapshot "+m.taken.name, func() error { return m.s.tryRemoveSnapshot(ctx, m.taken) })
}

// restoreSnapshots needs the churn to be held, since the command acts on all snapshots that only a disk knows of.
func restoreSnapshots(ctx context.Context, m *member) error {
	if _, err := m.s.admin(ctx, m.life, "restore", "--snapshots"); err != nil {
		return err
	}
	for _, l := range m.s.lives {
		if err := m.s.discardRestored(ctx, l); err != nil {
			return err
		}
	}
	return nil
}

// discardRestored deletes again the snapshots that a life deleted while their disk was missing, if they have their objects back.
// One whose removal had begun has not.
func (s *soak) discardRestored(ctx context.Context, l *life) error {
	unremoved := l.unremoved
	l.unremoved = nil
	for _, snap := range unremoved {
		_, err := s.snapshots().Get(ctx, snap.name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			l.unremoved = append(l.unremoved, snap)
			continue
		}
		if err := s.awaitSnapshot(ctx, snap); err != nil {
			return err
		}
		if err := s.discardSnapshot(ctx, l, snap); err != nil {
			return err
		}
	}
	return nil
}
