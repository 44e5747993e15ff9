//go:build linux

package transfer

import (
	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
)

// Borrowed are the files of a Mirror that have only their length and metadata there, and their content in the source.
// Each is good for as long as its source has not changed.
type Borrowed struct {
	source, copy *fstree.Dir
	// listing is the mirror's manifest, which is followed in step with one walk of the copy.
	listing *decoder
	changed bool
}

// Changed reports whether a file has changed in the source since the mirror's last pass, as far as the walk has seen.
func (b *Borrowed) Changed() bool { return b != nil && b.changed }

// instead visits what has the content of the copy's next regular file. A borrowed file that has vanished is not visited.
func (b *Borrowed) instead(e *entry, visit func(*entry) error) error {
	if b == nil {
		return visit(e)
	}
	var listed message
	for listed.op != hasFile {
		if err := b.listing.decode(&listed); err != nil {
			return err
		}
	}
	if listed.name != e.name {
		return malformed("%.80q in the manifest, in place of this file", listed.name)
	}
	if listed.marks&markBorrowed == 0 {
		return visit(e)
	}
	live, err := b.find(e)
	if err != nil || live == nil {
		b.changed = true
		return unlessVanished(err)
	}
	defer unix.Close(live.fd)
	if err := visit(live); err != nil {
		return err
	}
	err = unix.Fstat(live.fd, &live.stat)
	b.changed = b.changed || fstree.StampOf(&live.stat) != listed.stamp
	return err
}

// find returns nil if the source has another kind of file there.
func (b *Borrowed) find(e *entry) (*entry, error) {
	dir, err := b.source.Descend(e.dir.NamesFrom(b.copy))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	live := &entry{dir: e.dir, name: e.name}
	if live.fd, err = dir.OpenEntry(e.name, unix.O_PATH); err != nil {
		return nil, err
	}
	if err := unix.Fstat(live.fd, &live.stat); err != nil || live.kind() != unix.S_IFREG {
		_ = unix.Close(live.fd)
		return nil, err
	}
	return live, nil
}
