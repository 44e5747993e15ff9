//go:build linux

package aside

import (
	"errors"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/changes"
	"local-path-provisioner/internal/node/fstree"
)

// Sweep removes the folders of a base that no helper has locked. A move's folder stays for a day, unless the disk is short of space.
func Sweep(base string) error {
	_, err := sweep(base, "")
	return err
}

// Clear is Sweep for a volume of which no copy goes on, so that its move's folder goes too. It waits for a helper that is just ending.
func Clear(base, pv string, patience time.Duration) error {
	for since := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		busy, err := sweep(base, prefix(pv))
		if !busy || err != nil || time.Since(since) >= patience {
			return err
		}
	}
}

// sweep reports whether a helper has locked a folder whose name has the prefix, if there is one.
func sweep(base, done string) (busy bool, err error) {
	abandoned, busy := lockAbandoned(base, done)
	for _, f := range abandoned {
		err = errors.Join(err, f.Remove())
	}
	return busy, err
}

// HasAbandoned reports whether Sweep would remove anything. It needs no write access.
func HasAbandoned(base string) bool {
	abandoned, _ := lockAbandoned(base, "")
	for _, f := range abandoned {
		f.Close()
	}
	return len(abandoned) > 0
}

// Moves returns the PVs that have a move's folder in a base. Only the controller knows whether such a move goes on.
func Moves(base string) (pvs []string) {
	parent, err := openParent(base)
	if err != nil {
		return nil
	}
	defer parent.Close()
	_, names, _ := parent.Entries()
	for _, name := range names {
		if pv, ok := strings.CutSuffix(name, moveSuffix); ok {
			pvs = append(pvs, pv)
		}
	}
	return pvs
}

func lockAbandoned(base, done string) (abandoned []*Folder, busy bool) {
	parent, err := openParent(base)
	if err != nil {
		return nil, false
	}
	defer parent.Close()
	if unix.Flock(parent.FD(), unix.LOCK_EX) != nil {
		return nil, false
	}
	_, names, _ := parent.Entries()
	for _, name := range names {
		place, errPlace := placeOf(base, name)
		if errPlace != nil {
			continue
		}
		dir, err := parent.Child(name)
		if err != nil {
			continue
		}
		isDone := done != "" && strings.HasPrefix(name, done)
		switch {
		case !isDone && awaitsLastPass(dir):
			dir.Close()
		case dir.TryLock():
			abandoned = append(abandoned, &Folder{Dir: dir, place: place})
		default:
			busy = busy || isDone
			dir.Close()
		}
	}
	return abandoned, busy
}

func awaitsLastPass(dir *fstree.Dir) bool {
	stat, err := dir.Stat()
	if err != nil || !IsOfMove(dir.Name()) {
		return false
	}
	return changes.Now().Sub(time.Unix(stat.Mtim.Unix())).Abs() < keptFor && SpaceOf(dir).Spare() > 0
}
