//go:build soak

package soak

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/standby"
	record "local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/test/kit"
)

// This file has the steps by which members get, use and lose standbys.

// gainStandby awaits a standby that equals the volume.
func gainStandby(ctx context.Context, m *member) (err error) {
	m.hadStandby = true
	if err := m.s.setInterval(ctx, m.newest, often); err != nil {
		return err
	}
	m.target, err = m.s.awaitSynced(ctx, m.newest)
	return err
}

// regainStandby wants a standby that the cluster has forgotten to be used again.
func regainStandby(ctx context.Context, m *member) error {
	was := m.target.place
	if err := gainStandby(ctx, m); err != nil {
		return err
	}
	return kit.Expect(m.target.place == was, "its standby was at %s, and a second has been made at %s", was, m.target.place)
}

func syncEvery(interval string) step {
	return func(ctx context.Context, m *member) error { return m.s.setInterval(ctx, m.newest, interval) }
}

func allowFenced(ctx context.Context, m *member) error {
	return m.s.annotateClaim(ctx, m.claim, standby.AnnFailover, "fenced")
}

func expand(ctx context.Context, m *member) error {
	m.newest.size = expandedSize
	return m.s.request(ctx, m.claim, expandedSize)
}

// standbyIsKept wants the standby to hold what it did at gainStandby.
func standbyIsKept(_ context.Context, m *member) error { return m.s.verify(m.target) }

func switchOver(ctx context.Context, m *member) (err error) {
	m.newest, err = m.s.switchOver(ctx, m.life, m.newest)
	return err
}

// addFiles adds one file after another for some seconds, and notes when each was there.
func addFiles(_ context.Context, m *member) error {
	const files = 8
	for range files {
		time.Sleep(randomDelay(m.random) / 4)
		if err := m.s.addFile(m.newest); err != nil {
			return err
		}
		m.newest.content.files++
		m.added = append(m.added, time.Now())
	}
	m.content = m.newest.content
	return nil
}

// failOver wants the claim to serve one instant of its data, with all that was written before the instant that its standby had.
func failOver(ctx context.Context, m *member) error {
	least, err := m.filesInStandby(ctx)
	if err != nil {
		return err
	}
	err = persist(ctx, "failing over", func() error {
		result, err := m.s.tryMove(ctx, m.life, m.newest.pv, move.Request{ID: rand.String(5), Failover: true})
		if err != nil {
			return err
		}
		m.request.ID = result.ID
		return kit.Expect(result.Outcome == move.Moved, "it ended with %+v", result)
	})
	if err != nil {
		return err
	}
	return m.followFailover(ctx, least)
}

// filesInStandby counts the files that had been written at the instant which the standby's disk states.
func (m *member) filesInStandby(ctx context.Context) (files int, err error) {
	var instant time.Time
	err = persist(ctx, "reading the standby's instant", func() error {
		pv, err := m.s.pvs().Get(ctx, m.newest.pv, metav1.GetOptions{})
		if err != nil {
			return err
		}
		at, _ := record.StandbyOf(pv)
		instant = m.s.StandbyInstant(at)
		return nil
	})
	if err != nil {
		return 0, err
	}
	files = m.content.files
	for _, at := range m.added {
		if at.After(instant) {
			files--
		}
	}
	return files, kit.Expect(!instant.IsZero(), "its standby at %s has been whole, and is no longer", m.target.place)
}

// failsOverByItself is for a volume that has not changed since gainStandby.
func failsOverByItself(ctx context.Context, m *member) error {
	err := persist(ctx, "waiting for the controller to fail over", func() error {
		pv, err := m.s.pvs().Get(ctx, m.newest.pv, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return kit.Expect(kit.NodeOf(pv) == m.target.node, "its last move ended with %+v", move.ResultOf(pv))
	})
	if err != nil {
		return err
	}
	return m.followFailover(ctx, m.content.files)
}

// followFailover takes what was the standby for the volume. That must have at least so many of the files.
func (m *member) followFailover(ctx context.Context, least int) error {
	files, err := m.s.readDir(m.target.place)
	if err != nil {
		return err
	}
	if len(files) < least || len(files) > m.content.files {
		return fmt.Errorf("it has %d files after its failover; it had %d at its standby's instant, and %d in the end", len(files), least, m.content.files)
	}
	m.former, m.lost = m.newest, m.content.files-len(files)
	m.node, m.content.files = m.target.node, len(files)
	if m.newest, err = m.s.awaitServed(ctx, m.life, m.newest); err != nil {
		return err
	}
	return kit.Expect(m.newest.place == m.target.place, "it is served from %s, and its standby was at %s", m.newest.place, m.target.place)
}

// podIsGone wants a failover to have deleted the pod that its dead node cannot end.
func podIsGone(ctx context.Context, m *member) error {
	return persist(ctx, "waiting for the pod to go", func() error {
		return kit.Gone(m.s.Client.CoreV1().Pods(m.s.Namespace).Get(ctx, m.newest.pv, metav1.GetOptions{}))
	})
}

// oldCopyIsRetired wants all that the volume held before its failover in the archive, and leaves that for the audit.
func oldCopyIsRetired(ctx context.Context, m *member) (err error) {
	if m.former, err = m.s.awaitVacated(ctx, m.former, m.request.ID); err != nil {
		return err
	}
	if err := m.s.awaitPVGone(ctx, m.former.pv); err != nil {
		return err
	}
	m.archives = append(m.archives, m.former)
	metadata, err := m.s.metadataOf(m.former)
	if err != nil {
		return err
	}
	return kit.Expect(metadata.Role == wire.Retired, "the metadata file of %s says %+v", m.former.place, metadata)
}

// awaitOldDirectorySynced follows a switch-over. A cluster that has forgotten that takes the standby for the volume's old copy.
func awaitOldDirectorySynced(ctx context.Context, m *member) (err error) {
	m.former, err = m.s.awaitSynced(ctx, m.newest)
	return err
}

// notePromotion takes the ID of the move that an admin's command has made.
func notePromotion(ctx context.Context, m *member) error {
	return persist(ctx, "reading the PV", func() error {
		pv, err := m.s.pvs().Get(ctx, m.newest.pv, metav1.GetOptions{})
		if err == nil {
			m.request.ID = pv.Annotations[move.AnnSwitched]
		}
		return err
	})
}

// deleteAfterFailover leaves the member's old copy for oldCopyIsRetired.
func deleteAfterFailover(ctx context.Context, m *member) error {
	if err := m.s.discard(ctx, m.newest); err != nil {
		return err
	}
	return m.s.awaitPVGone(ctx, m.newest.pv)
}
