package catalog

import (
	"fmt"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/api/snapshot"
)

// KeepTag is for an admin to put on a snapshot that is never to be removed.
const KeepTag = "keep"

// Retention says which of a volume's backups stay. It counts backups and not days, so none goes while no new one comes.
type Retention struct {
	last     int
	schedule snapshot.Schedule
}

// NewRetention takes how many of the newest stay, and a list such as "daily=7,weekly=4", or "none".
func NewRetention(last int, list string) (r Retention, err error) {
	if last < 1 {
		return r, fmt.Errorf("--keep-last is %d; give at least 1", last)
	}
	if list != "none" {
		if r.schedule, err = snapshot.ParseSchedule(list, math.MaxUint16); err != nil {
			return r, fmt.Errorf(`--keep is %.80q: %w; give a list such as "daily=7,weekly=4", or "none"`, list, err)
		}
	}
	r.last = last
	return r, nil
}

// Expired returns the backups that may go. A backup stays while any of its volumes needs it, since groups change.
// Only those of the saved PVs are considered, so a claim that is failing, or is gone, keeps all that it has.
func (c Catalog) Expired(r Retention, saved sets.Set[string]) Catalog {
	byVolume := map[string]Catalog{}
	for _, b := range c {
		for _, m := range b.Members {
			key := b.Namespace + "/" + m.Claim + ":" + m.PV
			byVolume[key] = append(byVolume[key], b)
		}
	}
	kept := sets.New[string]()
	for _, backups := range byVolume {
		kept.Insert(r.keeps(backups)...)
	}
	return c.Where(func(b Backup) bool {
		return !b.Pinned && !kept.Has(b.ID) && slices.ContainsFunc(b.Members, func(m Member) bool { return saved.Has(m.PV) })
	})
}

func (r Retention) keeps(backups Catalog) (ids []string) {
	var times []time.Time
	for _, b := range backups {
		times = append(times, b.Time)
	}
	times = r.schedule.Keeps(times)
	for i, b := range backups {
		if i < r.last || slices.ContainsFunc(times, b.Time.Equal) {
			ids = append(ids, b.ID)
		}
	}
	return ids
}
