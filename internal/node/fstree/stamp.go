//go:build linux

package fstree

import (
	"encoding/binary"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"
)

// Stamp is a digest of a file's inode number, length and change time. A tree's is the sum of those of its names.
type Stamp uint64

// StampOf returns the stamp of the file that stat describes.
func StampOf(stat *unix.Stat_t) Stamp {
	var fields [24]byte
	binary.LittleEndian.PutUint64(fields[0:], stat.Ino)
	binary.LittleEndian.PutUint64(fields[8:], uint64(stat.Size))
	binary.LittleEndian.PutUint64(fields[16:], uint64(stat.Ctim.Nano()))
	return Stamp(xxh3.Hash(fields[:]))
}
