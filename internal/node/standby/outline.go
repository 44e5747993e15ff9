//go:build linux

package standby

import (
	"context"
	"encoding/json"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/volumedir"
)

// After a restore of etcd, a PV can name a directory that has since become the standby, and a pod then writes there. Nothing else has
// those writes, so no sync may undo them. Each sync leaves an outline on the disk, by which they are found also after a restart.

// checkOutlinesEvery spares most syncs of an idle volume a walk of its standby.
const checkOutlinesEvery = time.Minute

// outline changes with the content of a tree, and not with a new label or owner.
type outline struct {
	Names   int64 `json:"names"`
	Lengths int64 `json:"lengths"`
	// Modified is the sum of the files' times.
	Modified int64 `json:"modified"`
}

// outlineRecord counts only while the standby is at its sync.
type outlineRecord struct {
	Sync string `json:"sync"`
	outline
}

func measure(dir *fstree.Dir) (fstree.Stamp, outline, error) {
	var modified int64
	size, err := fstree.MeasureEach(context.Background(), dir, func(stat *unix.Stat_t) { modified += stat.Mtim.Nano() })
	return size.Stamp, outline{Names: size.Names, Lengths: size.Lengths, Modified: modified}, err
}

// recordOutline lets a full disk go without. It returns the tree's stamp.
func (l *locked) recordOutline(sync string) (fstree.Stamp, error) {
	stamp, now, err := measure(l.dir)
	if err != nil {
		return 0, err
	}
	text, _ := json.Marshal(outlineRecord{Sync: sync, outline: now}) // It has only plain fields.
	if err := volumedir.WriteOutline(l.place, text); err != nil && !isFull(err) {
		return 0, err
	}
	return stamp, nil
}

// checkOutlines does nothing if it has passed a short time ago.
func (s *standby) checkOutlines(members []*member) error {
	if time.Since(s.checkedAt) < checkOutlinesEvery {
		return nil
	}
	for _, m := range members {
		if err := m.checkOutline(s.node.Proc); err != nil {
			return explain(m.Path, err)
		}
	}
	s.checkedAt = time.Now()
	return nil
}

func (m *member) checkOutline(proc string) error {
	if m.own.ReadAt.IsZero() {
		return nil
	}
	text, err := volumedir.ReadOutline(m.place)
	if err != nil {
		return err
	}
	var record outlineRecord
	if json.Unmarshal(text, &record) != nil || record.Sync != m.own.Sync {
		_, err := m.recordOutline(m.own.Sync)
		return err
	}
	if _, now, err := measure(m.dir); err != nil || now == record.outline {
		return err
	}
	// The refusal has the directory archived, which must wait for its pod.
	if err := checkUnmounted(m.dir, proc); err != nil {
		return err
	}
	return wire.Refuse(wire.Missing, "something else has written to it, as a pod does after a restore of etcd, so it is kept as it is")
}
