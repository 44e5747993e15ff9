//go:build linux

package standby

import (
	"context"
	"fmt"
	"slices"
	"time"

	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/volumedir"
)

// A sync is worked out from what the last one has left. This file makes sure that nothing else has written to a standby, or uses it.

// isDirect is true of a member that passes are written to as they come.
func isDirect(m *member) bool    { return m.own.Partial() }
func isJournaled(m *member) bool { return !isDirect(m) }

func stampOf(dir *fstree.Dir) (fstree.Stamp, error) {
	size, err := fstree.Measure(context.Background(), dir)
	return size.Stamp, err
}

func (r *receiving) takeStamps(members []*member, wanted func(*member) bool) (err error) {
	for i, m := range members {
		if !wanted(m) {
			continue
		}
		if r.stamps[i], err = stampOf(m.dir); err != nil {
			return err
		}
	}
	return nil
}

// checkBefore comes before the passes of a sync. A member that has a journal is checked before the commit.
func (r *receiving) checkBefore(members []*member) error {
	if r.stamps != nil && !slices.ContainsFunc(members, isDirect) {
		return nil
	}
	if err := r.checkOurs(members); err != nil {
		return err
	}
	if r.stamps != nil {
		// It may have been removed in part, or made anew.
		return r.checkUntouched(members, isDirect)
	}
	r.stamps = make([]fstree.Stamp, len(members))
	if err := r.takeStamps(members, func(*member) bool { return true }); err != nil {
		return err
	}
	return r.checkOutlinesNow(members)
}

func (r *receiving) checkOutlinesNow(members []*member) error {
	r.checkedAt = time.Time{}
	err := r.checkOutlines(members)
	if err != nil {
		r.holds(time.Time{})
	}
	return err
}

func (r *receiving) checkUntouched(members []*member, wanted func(*member) bool) error {
	for i, m := range members {
		if !wanted(m) {
			continue
		}
		now, err := stampOf(m.dir)
		if err != nil {
			return err
		}
		if now == r.stamps[i] {
			continue
		}
		if err := r.checkOutlinesNow(members); err != nil {
			return err
		}
		return fmt.Errorf("something else has changed the standby at %q, so everything is compared again", m.Path)
	}
	return nil
}

// checkOurs fails if a process has a member mounted, or another volume has been given its directory.
func (r *receiving) checkOurs(members []*member) error {
	for _, m := range members {
		if err := volumedir.CheckOwner(m.place); err != nil {
			return err
		}
		if err := checkUnmounted(m.dir, r.node.Proc); err != nil {
			return explain(m.Path, err)
		}
	}
	return nil
}
