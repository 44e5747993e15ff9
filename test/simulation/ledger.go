//go:build linux

package simulation

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"local-path-provisioner/internal/api/move"
)

// history is what a copy's log holds: the names of the writes that led to it, each followed by a space.
type history string

// holds reports whether a copy with this history has all the data of one with the other.
func (h history) holds(other history) bool { return strings.HasPrefix(string(h), string(other)) }

func (h history) writes() []string { return strings.Fields(string(h)) }

// sharesAStart reports whether two histories that are not empty began with the same write.
func (h history) sharesAStart(other history) bool {
	return h.writes()[0] == other.writes()[0]
}

// ledger knows what must not be lost. It goes by what the workloads wrote, and not by roles or epochs.
type ledger struct {
	*world
	// volumes are known by their claims, whose names are never used again.
	volumes map[string]*ledgerEntry
}

type ledgerEntry struct {
	// newest has more than one history once a workload has written to an older copy. Each then has data that the others lack.
	newest []history
	// salvaged is the one of them that is only the best that a destroyed disk has left.
	salvaged history
	deleted  bool
	// revived says that it has been deleted and has come back, so its newest data may be that of another PV.
	revived bool
	// needsData is set for a clone whose source has some.
	needsData bool
	// restores is the snapshot whose data it must have when it gets its first PV.
	restores *snapshotEntry
	// replaced has what rollbacks have taken out of use.
	replaced []replacedData
}

// replacedData must exist until a time, unless its disk is destroyed.
type replacedData struct {
	// by is the directory that took its place.
	by      place
	content history
	until   time.Time
}

func (l *ledger) entry(claim string) *ledgerEntry {
	if l.volumes[claim] == nil {
		l.volumes[claim] = &ledgerEntry{}
	}
	return l.volumes[claim]
}

func (e *ledgerEntry) drop(which func(history) bool) { e.newest = slices.DeleteFunc(e.newest, which) }

func (e *ledgerEntry) protect(content history) {
	if content != "" && !e.deleted && !slices.ContainsFunc(e.newest, func(h history) bool { return h.holds(content) }) {
		e.drop(content.holds)
		e.newest = append(e.newest, content)
	}
}

func (w *world) copiesOf(claim string) (copies []*volumeCopy) {
	for _, m := range w.machines {
		for _, d := range m.disks() {
			for _, c := range d.copies {
				if c.claim == claim {
					copies = append(copies, c)
				}
			}
		}
	}
	return copies
}

// copyAt returns the copy with data that a place has, also on a disk that is missing or destroyed. Without one, it returns an empty copy.
func (w *world) copyAt(claim string, at place) *volumeCopy {
	found := &volumeCopy{place: at}
	for _, c := range w.copiesOf(claim) {
		if c.place == at && c.content != "" && (found.disk == nil || c.disk.shown) {
			found = c
		}
	}
	return found
}

// inUse returns the copy that the cluster names for a claim.
func (l *ledger) inUse(claim string) *volumeCopy { return l.copyAt(claim, l.pointed[claim].place) }

// verify is the first invariant: the newest data of every volume that was not deleted exists.
func (l *ledger) verify() {
	if !l.unchecked {
		return
	}
	l.unchecked = false
	for _, claim := range slices.Sorted(maps.Keys(l.volumes)) {
		copies := l.copiesOf(claim)
		for _, newest := range l.volumes[claim].newest {
			if !slices.ContainsFunc(copies, func(c *volumeCopy) bool { return !c.disk.destroyed && c.content.holds(newest) }) {
				l.violated(claim, "DATA LOST: no disk holds [%s] of %s", newest, claim)
			}
		}
		for _, replaced := range l.volumes[claim].replaced {
			if time.Now().Before(replaced.until) && !slices.ContainsFunc(copies, func(c *volumeCopy) bool { return c.content.holds(replaced.content) }) {
				l.violated(claim, "NO UNDO: no disk holds [%s] of %s, which a rollback replaced less than a day ago", replaced.content, claim)
			}
		}
	}
	l.snapshots.verify()
	l.standbys.verify()
}

// repointed is the second invariant: the controller points no claim at a copy that lacks what the one before had.
func (l *ledger) repointed(claim string, from, to place) {
	left, e := l.copyAt(claim, from), l.entry(claim)
	had := left.content
	needed := []history{had}
	// After a restore of etcd, the place that is left may have been emptied, or have had a later copy on a disk that is now destroyed.
	if had == "" || left.disk.destroyed && !had.holds(l.copyAt(claim, to).content) {
		needed = e.newest
	}
	if e.deleted || len(needed) == 0 || had == "" && e.revived {
		return
	}
	for _, c := range l.copiesOf(claim) {
		if c.place == to && slices.ContainsFunc(needed, c.content.holds) {
			return
		}
	}
	if had == "" && l.wasEmpty(claim, from) {
		return
	}
	l.violated(claim, "OLDER COPY: %s was pointed from %s to %s, which lacks %q", claim, from, to, needed)
}

// wasEmpty reports whether a place has a directory that the product made, and to which no workload has written.
func (l *ledger) wasEmpty(claim string, at place) bool {
	return slices.ContainsFunc(l.copiesOf(claim), func(c *volumeCopy) bool { return c.place == at && !c.byKubelet })
}

func (l *ledger) violated(claim, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	l.step("%s", message)
	for _, c := range l.copiesOf(claim) {
		message += fmt.Sprintf("\n  %s, on a disk that is %s, holds [%s]", c.place, c.disk.state(), c.content)
	}
	l.t.Fatalf("seed %d: %s", l.seed, message)
}

func (l *ledger) wrote(claim string, content history) {
	l.entry(claim).protect(content)
	l.snapshots.saw(claim, content)
}

func (l *ledger) deleted(claim string) { *l.entry(claim) = ledgerEntry{deleted: true} }

// revived follows the return of a deleted claim. What its directory holds by then counts from its next write.
func (l *ledger) revived(claim string) {
	e := l.entry(claim)
	e.deleted, e.revived = false, e.revived || e.deleted
}

// promoted follows an admin's choice, which keeps the chosen copy and the one that was in use.
func (l *ledger) promoted(claim string, from, to place) {
	e, passedOver, chosen := l.entry(claim), l.copyAt(claim, from), l.copyAt(claim, to)
	e.drop(func(h history) bool { return !passedOver.content.holds(h) && !chosen.content.holds(h) })
	if chosen.disk != nil && !chosen.disk.destroyed {
		e.protect(chosen.content)
	}
}

// rolledBack follows the switch to a snapshot's data. What was in use must stay only for a day.
func (l *ledger) rolledBack(claim string, from, to place, target *snapshotEntry) {
	e, replaced, filled := l.entry(claim), l.copyAt(claim, from), l.copyAt(claim, to)
	if !target.has(filled.content) {
		l.violated(claim, "WRONG DATA: %s was rolled back to %s, and holds [%s]", claim, target, filled.content)
	}
	e.drop(replaced.content.holds)
	if filled.disk != nil && !filled.disk.destroyed {
		e.protect(filled.content)
	}
	if replaced.content != "" && !e.deleted {
		e.replaced = append(e.replaced, replacedData{to, replaced.content, time.Now().Add(move.KeepSourceFor)})
	}
}

// undone follows the undoing of the rollback that had pointed a claim at a place.
func (l *ledger) undone(claim string, left place) {
	for _, replaced := range l.entry(claim).replaced {
		if now := l.inUse(claim).content; replaced.by == left && !now.holds(replaced.content) {
			l.violated(claim, "WRONG DATA: the rollback of %s was undone, and it holds [%s] in place of [%s]", claim, now, replaced.content)
		}
	}
	l.count("a rollback was undone")
}

// lostUnsynced follows a power cut. Writes that a move has carried to the copy now in use are safe all the same.
func (l *ledger) lostUnsynced(claim string, written, synced history) {
	e, inUse := l.entry(claim), l.inUse(claim)
	if slices.Contains(e.newest, written) && (!inUse.content.holds(written) || inUse.disk.destroyed) {
		e.drop(func(h history) bool { return h == written })
		e.protect(synced)
	}
	for i := range e.replaced {
		if e.replaced[i].content.holds(synced) && written.holds(e.replaced[i].content) {
			e.replaced[i].content = synced
		}
	}
	e.replaced = slices.DeleteFunc(e.replaced, func(r replacedData) bool { return r.content == "" })
}

// destroyed gives up what went with some disks. Of a volume that was in use there, the best that is left must stay.
func (l *ledger) destroyed(disks []*disk) {
	for claim, e := range l.volumes {
		inUse := l.inUse(claim)
		lost := slices.DeleteFunc(l.copiesOf(claim), func(c *volumeCopy) bool { return !slices.Contains(disks, c.disk) })
		e.drop(func(h history) bool {
			safe := inUse.content.holds(h) && !inUse.disk.destroyed
			return !safe && slices.ContainsFunc(lost, func(c *volumeCopy) bool { return c.content.holds(h) })
		})
		if best := l.bestLeft(claim, inUse.content); slices.Contains(lost, inUse) && best != "" && !e.deleted {
			e.salvaged = best
			e.protect(best)
			l.count("a copy outlived the disk of the one in use")
		}
	}
}

// bestLeft returns the longest part of a lost history that a whole copy has. A copy whose teardown had been ordered does not count,
// nor does the spare copy of a volume that was deleted before its claim's name got a new one.
func (l *ledger) bestLeft(claim string, lost history) (best history) {
	for _, c := range l.copiesOf(claim) {
		doomed := l.teardownOrdered(c.place) || l.isSpareOfAnother(c.place, l.pointed[claim].pv)
		if !c.disk.destroyed && lost.holds(c.content) && len(c.content) > len(best) && c.whole() && !doomed {
			best = c.content
		}
	}
	return best
}

// etcdRestored follows a restore. That can bring back deleted claims, and teardowns that were ordered while a lost disk was still there.
func (l *ledger) etcdRestored() {
	for name, e := range l.volumes {
		if claim := l.api.claim(name); claim != nil && claim.DeletionTimestamp == nil {
			l.revived(name)
		}
		// The source of a clone may be back at a time when it was empty.
		e.needsData = false
		if e.salvaged != "" && l.bestLeft(name, e.salvaged) != e.salvaged {
			e.drop(func(h history) bool { return h == e.salvaged })
		}
	}
}

// cloning notes that a clone must not come out empty, if its source has data that no power cut can take.
func (l *ledger) cloning(clone, source string) {
	unsynced := slices.ContainsFunc(l.machines, func(m *machine) bool {
		return slices.ContainsFunc(m.dirty, func(f *dirtyFile) bool { return f.claim == source && f.synced == "" })
	})
	l.entry(clone).needsData = l.inUse(source).content != "" && !unsynced
}

// provisioned follows a claim's first PV.
func (l *ledger) provisioned(claim string) {
	e := l.entry(claim)
	if from := e.restores; from != nil {
		if content := l.inUse(claim).content; !from.has(content) {
			l.violated(claim, "WRONG DATA: %s was restored from %s, and holds [%s]", claim, from, content)
		}
		e.restores = nil
		l.count("a claim got a snapshot's data")
	}
	if !e.needsData {
		return
	}
	if l.inUse(claim).content == "" {
		l.violated(claim, "EMPTY CLONE: %s has none of its source's data", claim)
	}
	l.count("a clone got data")
}
