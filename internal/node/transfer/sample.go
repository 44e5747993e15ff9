//go:build linux

package transfer

import (
	"strings"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
)

// SampleBlocks is the most blocks in a Sample. They are 64 MiB.
const SampleBlocks = 4096

// Sample is a stretch of a manifest, with which a part of a tree can be checked.
type Sample []SampledFile

// SampledFile has some blocks of one file.
type SampledFile struct {
	// Path is relative to the tree, and need not be text.
	Path   []byte
	Blocks []SampledBlock
}

// SampledBlock is what a range of a file must hold.
type SampledBlock struct {
	Offset, Length int64
	Sum            xxh3.Uint128
}

// Sample returns the blocks from the first one on, in the order of the walk, and how many the whole manifest has.
func (m *Manifest) Sample(first int64) (sample Sample, total int64, err error) {
	if !m.known() {
		return nil, 0, nil
	}
	var dirs []string
	var name string
	var sampled bool
	for in, next := m.listing(), new(message); ; {
		if err := in.decode(next); err != nil {
			return nil, 0, err
		}
		switch {
		case next.op == hasEnd && len(dirs) == 0:
			return sample, total, nil
		case next.op == hasEnd:
			dirs = dirs[:len(dirs)-1]
		case next.op == hasDir:
			dirs = append(dirs, next.name)
		case next.op == hasFile:
			name, sampled = next.name, false
		case next.op == hasBlock && (total < first || total >= first+SampleBlocks):
			total++
		case next.op == hasBlock:
			if !sampled {
				sample, sampled = append(sample, SampledFile{Path: []byte(strings.Join(append(dirs, name), "/"))}), true
			}
			file := &sample[len(sample)-1]
			file.Blocks = append(file.Blocks, SampledBlock{Offset: next.offset, Length: next.length, Sum: next.sum})
			total++
		}
	}
}

// DiffersInCopy returns the path of a file that a tree at rest lacks, cannot read or has with other content, or "".
func (s Sample) DiffersInCopy(tree *fstree.Dir) string {
	for _, file := range s {
		if equal, _, err := file.compare(tree); err != nil || !equal {
			return string(file.Path)
		}
	}
	return ""
}

// DiffersInSource returns the path of a file that has other content although its time says that it has not changed since, or "".
func (s Sample) DiffersInSource(tree Tree, since time.Time) string {
	for _, file := range s {
		// A file that cannot be read has been removed or replaced since.
		equal, changed, err := file.compare(tree.Dir)
		if err == nil && !equal && tree.Signs.Times && changed.Add(tree.Signs.Settles).Before(since) {
			return string(file.Path)
		}
	}
	return ""
}

// compare also returns the file's change time, as it is after the reading.
func (f SampledFile) compare(tree *fstree.Dir) (equal bool, changed time.Time, err error) {
	dir, name, err := descendTo(tree, string(f.Path))
	if err != nil {
		return false, changed, err
	}
	defer dir.Close()
	e := entry{dir: dir, name: name}
	if e.fd, err = dir.OpenEntry(name, unix.O_PATH); err != nil {
		return false, changed, err
	}
	defer unix.Close(e.fd)
	if err := unix.Fstat(e.fd, &e.stat); err != nil {
		return false, changed, err
	}
	if e.kind() != unix.S_IFREG {
		return false, changed, malformed("it is not a regular file")
	}
	from, err := e.open(unix.O_NOATIME)
	if err != nil {
		return false, changed, err
	}
	defer from.Close()
	equal = true
	buffer := make([]byte, blockBytes)
	for _, block := range f.Blocks {
		data, err := from.read(buffer[:min(max(block.Length, 0), blockBytes)], block.Offset)
		if err != nil {
			return false, changed, err
		}
		equal = equal && xxh3.Hash128(data) == block.Sum
	}
	err = unix.Fstat(e.fd, &e.stat)
	return equal, time.Unix(e.stat.Ctim.Unix()), err
}
