//go:build linux

package simulation

import (
	"os"
	"path"
	"slices"
	"time"
)

// writebackAfter is when the kernel puts an unsynced write on the disk by itself.
const writebackAfter = 30 * time.Second

// dirtyFile is a volume's log whose end a power cut would lose.
type dirtyFile struct {
	file            *os.File
	claim           string
	synced, written history
	since           time.Time
}

// track takes over a file that a workload has just appended to, with or without a sync.
func (m *machine) track(file *os.File, claim string, before, after history) {
	now := &dirtyFile{file: file, claim: claim, synced: before, written: after, since: time.Now()}
	m.writeBack(func(earlier *dirtyFile) bool {
		same := earlier.written == before && m.sameFile(earlier.file, file)
		if same && time.Since(earlier.since) < writebackAfter {
			now.synced, now.since = earlier.synced, earlier.since
		}
		return same
	})
	if m.chance(2) {
		m.check(file.Close())
	} else {
		m.dirty = append(m.dirty, now)
	}
}

// sameFile tells a log from its copy on another disk of the node.
func (m *machine) sameFile(a, b *os.File) bool {
	first, err := a.Stat()
	m.check(err)
	second, err := b.Stat()
	m.check(err)
	return os.SameFile(first, second)
}

func (m *machine) writeBack(which func(*dirtyFile) bool) {
	m.dirty = slices.DeleteFunc(m.dirty, func(f *dirtyFile) bool {
		chosen := which(f)
		if chosen {
			m.check(f.file.Close())
		}
		return chosen
	})
}

func (m *machine) syncDisks() { m.writeBack(func(*dirtyFile) bool { return true }) }

// syncStandbys follows a sync, which has written back what a volume that is now a standby was given before.
func (m *machine) syncStandbys() {
	m.writeBack(func(f *dirtyFile) bool {
		return slices.ContainsFunc(m.copiesOf(f.claim), func(c *volumeCopy) bool {
			if c.node != m.name || !c.isSyncedStandby() {
				return false
			}
			log, err := os.Open(path.Join(c.folder(), logFile))
			if err != nil {
				return false
			}
			defer log.Close()
			return m.sameFile(log, f.file)
		})
	})
}

func (m *machine) loseUnsynced() {
	m.scanAfterSyncs()
	m.writeBack(func(f *dirtyFile) bool { return time.Since(f.since) >= writebackAfter })
	for _, f := range m.dirty {
		m.check(f.file.Truncate(int64(len(f.synced))))
	}
	m.scan()
	for _, f := range m.dirty {
		m.detail("%s on %s is back at [%s]", f.claim, m.name, f.synced)
		m.ledger.lostUnsynced(f.claim, f.written, f.synced)
		m.count("unsynced writes lost")
	}
	m.syncDisks()
}
