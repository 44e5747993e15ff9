//go:build linux

package standby

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/volumedir"
)

// A sync is worked out from what the last one has left. This file makes sure that nothing else has written to a standby, or uses it.

// checkIdleEvery spares most syncs of an idle volume a walk of its standby.
const checkIdleEvery = time.Minute

// imprint is what a walk shows of a tree.
type imprint struct {
	stamp   fstree.Stamp
	outline outline
}

// outline changes with the content of a tree, and not with a new label or owner.
type outline struct{ names, lengths, modified int64 }

func imprintOf(dir *fstree.Dir) (imprint, error) {
	var modified int64
	size, err := fstree.MeasureEach(context.Background(), dir, func(stat *unix.Stat_t) { modified += stat.Mtim.Nano() })
	return imprint{stamp: size.Stamp, outline: outline{names: size.Names, lengths: size.Lengths, modified: modified}}, err
}

// isDirect is true of a member that passes are written to as they come.
func isDirect(m *member) bool    { return m.own.Partial() }
func isJournaled(m *member) bool { return !isDirect(m) }
func isAny(*member) bool         { return true }

func (r *receiving) takeImprints(members []*member, wanted func(*member) bool) (err error) {
	for i, m := range members {
		if !wanted(m) {
			continue
		}
		if r.imprints[i], err = imprintOf(m.dir); err != nil {
			return err
		}
	}
	return nil
}

// checkBefore comes before the passes of a sync. A member that has a journal is checked before the commit.
func (r *receiving) checkBefore(members []*member) error {
	if r.imprints == nil {
		r.imprints, r.checkedAt = make([]imprint, len(members)), time.Now()
		if err := r.checkOurs(members); err != nil {
			return err
		}
		return r.takeImprints(members, isAny)
	}
	if !slices.ContainsFunc(members, isDirect) {
		return nil
	}
	if err := r.checkOurs(members); err != nil {
		return err
	}
	// It may have been removed in part, or made anew.
	return r.checkUntouched(members, isDirect)
}

func (r *receiving) checkIdle(members []*member) error {
	if time.Since(r.checkedAt) < checkIdleEvery {
		return nil
	}
	r.checkedAt = time.Now()
	return r.checkUntouched(members, isAny)
}

// checkUntouched leaves a member whose content has been changed partial, since it no longer is an instant of its volume.
func (r *receiving) checkUntouched(members []*member, wanted func(*member) bool) (touched error) {
	for i, m := range members {
		if !wanted(m) {
			continue
		}
		now, err := imprintOf(m.dir)
		if err != nil {
			return err
		}
		if now == r.imprints[i] {
			continue
		}
		touched = fmt.Errorf("something else has changed the standby at %q, so everything is compared again", m.Path)
		if now.outline != r.imprints[i].outline {
			r.holds(time.Time{})
			if err := volumedir.MarkPartial(m.place); err != nil {
				return err
			}
		}
	}
	return touched
}

// checkOurs fails if a process has a member mounted, or another volume has been given its directory.
func (r *receiving) checkOurs(members []*member) error {
	for _, m := range members {
		if err := volumedir.CheckOwner(m.place); err != nil {
			return err
		}
		if err := checkUnmounted(m.dir, r.node.Proc); err != nil {
			return fmt.Errorf("the standby at %q: %w", m.Path, err)
		}
	}
	return nil
}
