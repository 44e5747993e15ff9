//go:build soak

package soak

import (
	"context"
	"fmt"
	"path"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	firstSize    = "16Mi"
	expandedSize = "48Mi"
)

// life is a plan, and what came of it.
type life struct {
	plan
	claim string
	// names are those of every claim, PV and snapshot that it has had.
	names []string
	// commandFailures holds what an admin's command said each time that it failed.
	commandFailures []string
	// live and archives are what the audit must find, and purged is what it must not.
	live, archives, purged []volume
	// The audit must find snapshots too. unremoved were deleted while their disk was missing, which leaves their folders.
	snapshots, unremoved []snapshot

	// hadStandby says that its claim has asked for one at some time.
	hadStandby bool
	// standbys and stages are those of the live volumes, as the audit has found them.
	standbys []volume
	stages   []place
	// forgotten are standbys that may stay behind, since their node was deleted.
	forgotten []place
}

// volume is a directory that holds data, and the claim and PV that it has or had.
type volume struct {
	claim, pv, size string
	place
	content content
}

func (s *soak) follow(ctx context.Context, l *life) error {
	if _, err := s.create(ctx, l, l.claim, l.class, l.standby.claimOptions()...); err != nil {
		return err
	}
	if l.fate == abandoned {
		time.Sleep(l.delay)
		return s.remove(ctx, l.claim)
	}
	v, err := s.fill(ctx, l)
	if err == nil {
		err = s.followStandby(ctx, l, v)
	}
	if err == nil && l.snapshot != "" {
		return s.followSnapshot(ctx, l, v)
	}
	if err == nil && l.move {
		v, err = s.moveOrSwitchOver(ctx, l, v)
	}
	if err != nil {
		return err
	}
	if l.expand {
		v.size = expandedSize
		if err := s.request(ctx, v.claim, v.size); err != nil {
			return err
		}
	}
	if l.clones > 0 {
		return s.clone(ctx, l, v)
	}
	return s.keepOrEnd(ctx, l, v)
}

func (s *soak) keepOrEnd(ctx context.Context, l *life, v volume) error {
	if l.fate == kept {
		l.live = append(l.live, v)
		return nil
	}
	return s.end(ctx, l, v)
}

// fill awaits the volume, sees that it starts empty, and writes to it.
func (s *soak) fill(ctx context.Context, l *life) (volume, error) {
	v, err := s.awaitBound(ctx, l, l.claim)
	if err != nil {
		return v, err
	}
	if err := s.verify(v); err != nil {
		return v, fmt.Errorf("it did not start as an empty directory: %w", err)
	}
	v.content = l.content
	if l.byPod {
		return v, s.writeByPod(ctx, v)
	}
	return v, s.write(v)
}

// end deletes the claim, and notes or restores what its class keeps.
func (s *soak) end(ctx context.Context, l *life, v volume) error {
	if l.fate == deletedPVFirst {
		err := persist(ctx, "deleting the PV", func() error { return s.pvs().Delete(ctx, v.pv, metav1.DeleteOptions{}) })
		if err != nil {
			return err
		}
	}
	time.Sleep(l.delay)
	if err := s.discard(ctx, v); err != nil {
		return err
	}
	switch {
	case l.restore:
		return s.restore(ctx, l, v)
	case l.class.ending == purgeSoon:
		l.purged = append(l.purged, s.archiveOf(v))
	case l.class.ending != wipe:
		l.archives = append(l.archives, s.archiveOf(v))
	}
	return nil
}

// discard deletes a claim, once it has seen that the data lasted until then.
func (s *soak) discard(ctx context.Context, v volume) error {
	if err := s.verify(v); err != nil {
		return err
	}
	return s.remove(ctx, v.claim)
}

func (s *soak) archiveOf(v volume) volume {
	v.dir = path.Join(s.baseOf(v.place).dir, ".archive", v.pv+"_"+s.Namespace+"_"+v.claim)
	return v
}

// adopt awaits a clone or a restored volume, which must hold the life's data from the moment it binds.
func (s *soak) adopt(ctx context.Context, l *life, claim string) (volume, error) {
	v, err := s.awaitBound(ctx, l, claim)
	if err != nil {
		return v, err
	}
	v.content = l.content
	return v, s.verify(v)
}
