//go:build linux

package volumedir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
)

const (
	// kubeletMode is what the kubelet gives the directory that it makes for a hostPath PV whose own is missing.
	kubeletMode = 0o755
	// bornWithin allows for a PV's creation time, which is cut to seconds, and for a node's clock that is a little ahead.
	bornWithin = 2 * time.Second
)

// Prove fails unless the directory is the current copy of the volume, at the epoch that its PV knows.
//
// The metadata file decides. But a file can outlast its directory, and many volumes have none. So a directory is also
// refused if it looks like the one that the kubelet puts in place of a missing one.
func Prove(p Place, proof wire.Proof) error {
	p = p.For(Owner{PV: proof.PV, Epoch: proof.Epoch})
	own, unread := Metadata(p)
	if unread == nil {
		if err := checkCurrent(own, proof.Epoch); err != nil {
			return err
		}
	}
	dir, err := p.OpenOrMount()
	if errors.Is(err, fs.ErrNotExist) {
		return missing("does not exist")
	} else if err != nil {
		return err
	}
	defer dir.Close()
	seen, err := lookAt(dir)
	if err != nil {
		return err
	}
	since := time.Unix(proof.Since, 0)
	if errors.Is(unread, fs.ErrNotExist) {
		return proveWithoutFile(proof, seen, since)
	}
	// Whoever wrote the file has seen the directory that was there then.
	if info, err := os.Lstat(p.ownFile().place().String()); err == nil && info.ModTime().After(since) {
		since = info.ModTime()
	}
	switch {
	case unread == nil && own.Epoch < proof.Epoch:
		return missing(fmt.Sprintf("is a copy from epoch %d, and the volume has come to epoch %d", own.Epoch, proof.Epoch))
	case own.MountPoint && !p.IsMountPoint():
		return missing("was a mount point, and nothing is mounted there")
	case proof.Since > 0 && seen.madeAfter(since) && seen.likeKubelets:
		return missing("was made after the volume, as by the kubelet")
	}
	return nil
}

func proveWithoutFile(proof wire.Proof, seen appearance, since time.Time) error {
	// A helper that may not write to the base makes a volume without its file.
	original := !seen.madeAfter(since) && !seen.likeKubelets
	switch {
	case proof.Epoch > 0, proof.HasMetadata && !original:
		return missing("lacks the volume's metadata file")
	case proof.Since > 0 && seen.madeAfter(since) && seen.likeKubelets:
		return missing("was made after the volume, as by the kubelet")
	}
	return nil
}

func missing(why string) error {
	return wire.Refuse(wire.Missing, "the volume's directory %s; is its disk mounted?", why)
}

// checkCurrent fails if the file shows that the volume has been promoted since a PV of that epoch named this copy.
func checkCurrent(own wire.Metadata, epoch int64) error {
	switch role := own.CopyRole(); {
	case own.Epoch > epoch:
		return ahead(own, epoch)
	case role == wire.Current:
		return nil
	case role == wire.Retired && own.Epoch == epoch:
		return wire.Refuse(wire.Outdated, "the disks are ahead of the cluster: this copy has been retired, and another promoted")
	default:
		return missing(fmt.Sprintf("holds a copy that is %s, from epoch %d", role, own.Epoch))
	}
}

func ahead(own wire.Metadata, epoch int64) error {
	return wire.Refuse(wire.Outdated, "the disks are ahead of the cluster: this copy is %s at epoch %d, and the cluster knows epoch %d", own.CopyRole(), own.Epoch, epoch)
}

// checkEpoch keeps a copy from being changed on the word of a task that does not know of its promotion.
func (p Place) checkEpoch() error {
	own, err := Metadata(p)
	switch {
	case err == nil && own.Epoch > p.owner.Epoch:
		return ahead(own, p.owner.Epoch)
	case err != nil && p.owner.Spare && !errors.Is(err, fs.ErrNotExist) && p.mayExist():
		return fmt.Errorf("cannot tell whether this copy is still a spare one: %w", err)
	}
	return nil
}

// appearance is what a directory shows of who made it.
type appearance struct {
	// born is zero where the filesystem does not say.
	born time.Time
	// likeKubelets says that it has the owner and the mode that the kubelet gives.
	likeKubelets bool
}

func lookAt(dir *fstree.Dir) (seen appearance, err error) {
	stat, err := dir.Stat()
	if err != nil {
		return seen, err
	}
	return appearance{born: birthOf(dir), likeKubelets: stat.Uid == 0 && stat.Gid == 0 && stat.Mode&permBits == kubeletMode}, nil
}

func (a appearance) madeAfter(t time.Time) bool { return a.born.After(t.Add(bornWithin)) }

func birthOf(dir *fstree.Dir) time.Time {
	var stat unix.Statx_t
	if unix.Statx(dir.FD(), "", unix.AT_EMPTY_PATH, unix.STATX_BTIME, &stat) != nil || stat.Mask&unix.STATX_BTIME == 0 || stat.Btime.Sec == 0 {
		return time.Time{}
	}
	return time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec))
}

// Identity is equal for one directory that is seen under two names, or from two nodes of a network filesystem.
func Identity(dir *fstree.Dir) (string, error) {
	stat, err := dir.Stat()
	if born := birthOf(dir); !born.IsZero() {
		return fmt.Sprintf("%d-%d", stat.Ino, born.UnixNano()), err
	}
	// Two disks often have the same inode numbers. With no more to go by, two directories are taken for one, which keeps both.
	return fmt.Sprint(stat.Ino), err
}

// IsMountPoint reports whether something is mounted on the directory.
func (p Place) IsMountPoint() bool {
	_, err := p.Exists()
	return errors.Is(err, fstree.ErrMount)
}
