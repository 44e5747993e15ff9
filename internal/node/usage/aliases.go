//go:build linux

package usage

import (
	"path"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
)

// Respell returns each of others as it is spelt on the way to dir. Two paths that a symlink or a bind mount
// makes the same, or puts one in the other, then compare as text. None of them need exist.
func Respell(hostRoot, dir string, others []string) []string {
	onTheWay := map[fstree.FileID]string{}
	for at := dir; at != "/"; at = path.Dir(at) {
		if id, ok := identify(hostRoot, at); ok {
			onTheWay[id] = at
		}
	}
	spelt := make([]string, len(others))
	for i, other := range others {
		spelt[i] = other
		for at := other; path.IsAbs(at) && at != "/"; at = path.Dir(at) {
			if id, ok := identify(hostRoot, at); ok && onTheWay[id] != "" {
				spelt[i] = onTheWay[id] + other[len(at):]
				break
			}
		}
	}
	return spelt
}

func identify(hostRoot, name string) (fstree.FileID, bool) {
	var stat unix.Stat_t
	local, err := securejoin.SecureJoin(hostRoot, name)
	if err != nil || unix.Lstat(local, &stat) != nil {
		return fstree.FileID{}, false
	}
	return fstree.IDOf(&stat), true
}
