package restoring

import (
	"slices"

	"local-path-provisioner/internal/admin/orphans"
	"local-path-provisioner/internal/api/volume"
)

// CopiesOf returns those of the orphans that hold all of a claim's data and are not in use, with the last changed first.
// It leaves out a standby if there is a newer copy of its volume.
func CopiesOf(claim volume.Claim, found []orphans.Orphan) []orphans.Orphan {
	own := slices.DeleteFunc(orphans.NotInUse(slices.Clone(found)), func(o orphans.Orphan) bool {
		partial := o.Found.Metadata != nil && o.Found.Metadata.Partial()
		return o.Namespace != claim.Namespace || o.Claim != claim.Name || partial
	})
	own = slices.DeleteFunc(slices.Clone(own), func(o orphans.Orphan) bool {
		_, outranked := newerCopy(o, own)
		return o.WholeStandby() && outranked
	})
	slices.SortFunc(own, func(a, b orphans.Orphan) int { return b.Changed.Compare(a.Changed) })
	return own
}

// Latest returns the copy that `undelete` takes, and why it is not plainly the right one. It needs at least one from CopiesOf.
func Latest(all []orphans.Orphan) (latest orphans.Orphan, doubt string) {
	// A move's old directory may be archived after the volume that has left it.
	best := slices.DeleteFunc(slices.Clone(all), func(o orphans.Orphan) bool {
		_, outranked := newerCopy(o, all)
		return outranked
	})
	latest = best[0]
	switch {
	case latest.LeftByMove():
		return latest, "the latest copy was left by a move, and lacks what was written after that"
	case latest.WholeStandby():
		return latest, "the latest copy is a standby, and lacks what was written after its last sync"
	case !latest.Archive:
		return latest, "the latest copy is no archive"
	case slices.ContainsFunc(best, func(o orphans.Orphan) bool { return o.Bytes > latest.Bytes }):
		// A StatefulSet replaces a deleted claim with an empty one, whose archive is then the latest.
		return latest, "an older archive holds more than the latest"
	}
	return latest, ""
}
