//go:build linux

package transfer

import (
	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/fstree"
)

// lister visits the target, and tells the sender what it holds. It reads the disk in each pass, which also verifies what earlier ones wrote.
type lister struct {
	out *encoder
	// withSums is false for a pruner, which needs only names and sizes.
	withSums bool
	linked   fstree.IDSet
	buffer   []byte
}

func list(target *fstree.Dir, out *encoder, withSums bool) error {
	if err := walk(target, 0, &lister{out: out, withSums: withSums, linked: fstree.IDSet{}, buffer: make([]byte, chunkBytes)}); err != nil {
		return err
	}
	return out.Flush()
}

func (l *lister) enter(dir *fstree.Dir) error {
	return l.out.encode(&message{op: hasDir, name: dir.Name()})
}

func (l *lister) leave(*fstree.Dir) error { return l.out.encode(&message{op: hasEnd}) }

func (l *lister) file(e *entry) error {
	if e.stat.Nlink > 1 {
		first := l.linked.Add(fstree.IDOf(&e.stat))
		if !first {
			return l.out.encode(&message{op: hasAlias, name: e.name})
		}
	}
	has := message{op: hasSpecial, name: e.name}
	if e.kind() == unix.S_IFREG {
		has.op, has.offset, has.length = hasFile, e.stat.Size, e.allocated()
	}
	if !l.withSums {
		return l.out.encode(&has)
	}
	m, err := readMetadata(e.fd, &e.stat)
	if err != nil {
		return err
	}
	has.sum = m.sum(has.offset)
	if has.offset == 0 {
		return l.out.encode(&has)
	}
	return l.withBlocks(e, &has)
}

func (l *lister) withBlocks(e *entry, has *message) error {
	from, err := e.open(unix.O_NOATIME)
	if err != nil {
		return err
	}
	defer from.Close()
	has.flags = readFlags(int(from.Fd()))
	if err := l.out.encode(has); err != nil {
		return err
	}
	return from.chunks(l.buffer, func(offset int64, data []byte) error {
		for at, block := range blocks(offset, data) {
			if err := l.out.encode(&message{op: hasBlock, offset: at, length: int64(len(block)), sum: xxh3.Hash128(block)}); err != nil {
				return err
			}
		}
		return nil
	})
}
