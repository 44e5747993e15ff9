//go:build linux

package simulation

import (
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
)

// The kernel stamps directories with the real time, in which a whole history takes a moment. This file relates that to the fake clock.

// directoryID tells a directory from all others, also after it is renamed.
type directoryID struct {
	inode uint64
	born  unix.StatxTimestamp
}

// birth is what the simulation knows of a directory's making.
type birth struct {
	// at is by the fake clock.
	at        time.Time
	byKubelet bool
}

func identify(dir string) (directoryID, error) {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, dir, 0, unix.STATX_INO|unix.STATX_BTIME, &stat)
	return directoryID{inode: stat.Ino, born: stat.Btime}, err
}

// noteBirth takes a directory that it sees for the first time to have been made now.
func (m *machine) noteBirth(dir string) *birth {
	id, err := identify(dir)
	m.check(err)
	return m.birthOf(id)
}

func (m *machine) birthOf(id directoryID) *birth {
	m.birthsMu.Lock()
	defer m.birthsMu.Unlock()
	if m.births[id] == nil {
		m.births[id] = &birth{at: time.Now()}
	}
	return m.births[id]
}

// shiftProof puts a proof's time as far from the directory's real birth as it is from its birth by the fake clock.
func (m *machine) shiftProof(proof *wire.Proof, dir string) {
	if proof == nil || proof.Since == 0 {
		return
	}
	if id, err := identify(m.root + dir); err == nil && id.born.Sec > 0 {
		proof.Since += id.born.Sec - m.birthOf(id).at.Unix()
	}
}
