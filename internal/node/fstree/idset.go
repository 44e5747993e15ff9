//go:build linux

package fstree

// IDSet is a set of files. Since filesystems hand out inode numbers in runs, it takes little more than a bit for each.
type IDSet map[FileID]uint64

// Add reports whether the file is new to the set.
func (s IDSet) Add(id FileID) bool {
	const wordBits = 64
	word, bit := FileID{dev: id.dev, ino: id.ino / wordBits}, uint64(1)<<(id.ino%wordBits)
	before := s[word]
	s[word] = before | bit
	return before&bit == 0
}
