//go:build linux

package transfer

import (
	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/node/fstree"
)

// lister visits the target, and tells the sender what it holds. It reads the disk in each pass, which also verifies what earlier ones wrote.
type lister struct {
	out    *encoder
	linked sets.Set[fstree.FileID]
	buffer []byte
}

func list(target *fstree.Dir, out *encoder) error {
	if err := walk(target, 0, &lister{out: out, linked: sets.New[fstree.FileID](), buffer: make([]byte, chunkBytes)}); err != nil {
		return err
	}
	return out.Flush()
}

func (l *lister) enter(dir *fstree.Dir) error {
	return l.out.encode(&message{op: hasDir, name: dir.Name()})
}

func (l *lister) leave(*fstree.Dir) error { return l.out.encode(&message{op: hasEnd}) }

func (l *lister) file(e *entry) error {
	if id := fstree.IDOf(&e.stat); e.stat.Nlink > 1 {
		if l.linked.Has(id) {
			return l.out.encode(&message{op: hasAlias, name: e.name})
		}
		l.linked.Insert(id)
	}
	m, err := readMetadata(e.fd, &e.stat)
	if err != nil {
		return err
	}
	if e.kind() != unix.S_IFREG {
		return l.out.encode(&message{op: hasSpecial, name: e.name, sum: m.sum(0)})
	}
	if err := l.out.encode(&message{op: hasFile, name: e.name, sum: m.sum(e.stat.Size)}); err != nil || e.stat.Size == 0 {
		return err
	}
	from, err := e.open(unix.O_NOATIME)
	if err != nil {
		return err
	}
	defer from.Close()
	return from.chunks(l.buffer, func(offset int64, data []byte) error {
		for at, block := range blocks(offset, data) {
			if err := l.out.encode(&message{op: hasBlock, offset: at, length: int64(len(block)), sum: xxh3.Hash128(block)}); err != nil {
				return err
			}
		}
		return nil
	})
}
