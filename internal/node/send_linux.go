package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"time"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/aside"
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/instant"
	"local-path-provisioner/internal/node/transfer"
	"local-path-provisioner/internal/node/volumedir"
)

const (
	// A pre-copy ends after a pass that sent this little or hardly less than the one before, or after so many passes.
	littleBytes = 32 << 20
	maxPasses   = 5

	// unmountWithin bounds the time that a workload stays down for a mount that will not go.
	unmountWithin = 2 * time.Minute
)

func (t *transferStep) send(place volumedir.Place) error {
	release, err := holdSnapshot(place)
	if err != nil {
		return err
	}
	defer release()
	dir, err := place.OpenOrMount()
	if err != nil {
		return fmt.Errorf("source of the copy: %w", err)
	}
	defer dir.Close()
	if err := t.checkMountsVisible(); err != nil {
		return err
	}
	listener, err := listenOrSpare(t.endpoint.Network.Listen, t.listen)
	if err != nil {
		return err
	}
	t.update(func(p *wire.Progress) { p.Port = portOf(listener) })
	// A sender that fails before this prints no key, so no workload is stopped for it.
	stopAnnouncing := t.announce()
	defer stopAnnouncing()
	if t.Transfer.Kind == wire.LastPass {
		_, stopMeasuring := measureAhead(t.ctx, dir)
		defer stopMeasuring()
	}
	conn, err := t.endpoint.Accept(listener)
	if err != nil {
		return err
	}
	source := transfer.NewSource(conn, t.Transfer.Bandwidth, &t.count)
	switch t.Transfer.Kind {
	case wire.Clone:
		source.Moment, err = t.clone(place, source, conn)
	case wire.PreCopy:
		err = t.preCopy(place, dir, source)
	case wire.LastPass:
		err = t.lastPass(place, dir, source)
	default:
		err = fmt.Errorf("unknown kind of transfer %q", t.Transfer.Kind)
	}
	return source.End(err)
}

// checkMountsVisible fails if a last pass could not tell whether the volume is in use.
func (t *transferStep) checkMountsVisible() error {
	if t.Transfer.Kind == wire.Clone {
		return nil
	}
	if _, err := os.Stat(t.nodeProc); errors.Is(err, fs.ErrNotExist) && t.Transfer.Kind == wire.PreCopy {
		// The controller of an earlier release mounts it only for the last pass.
		return nil
	}
	err := fstree.CheckMountsVisible(t.nodeProc)
	if errors.Is(err, fs.ErrPermission) {
		// Not wrapped: the usual advice for a denied access would not help.
		return fmt.Errorf("a move must see which processes have the volume mounted, and this helper may not: %s; "+
			"under SELinux, set seLinuxOptions.type to spc_t in the helper pod template", err.Error())
	}
	if err != nil {
		return fmt.Errorf("cannot tell whether the volume is in use: %w", err)
	}
	return nil
}

func (t *transferStep) pass(source *transfer.Source, tree transfer.Tree, size fstree.Size) (*transfer.Witness, error) {
	t.update(func(p *wire.Progress) {
		// What the last pass read is the best guess at the size of this one.
		lastRead := t.count.Read.Swap(0)
		p.Total = cmp.Or(lastRead, size.FileBytes, t.Bytes)
		p.Pass++
	})
	t.print()
	return source.Pass(tree, size)
}

func (t *transferStep) clone(place volumedir.Place, source *transfer.Source, conn net.Conn) (wire.Moment, error) {
	v, err := t.openToRead(place, t.Owner)
	if err != nil {
		return wire.Moment{}, err
	}
	defer v.Close()
	view, pauser := t.snapshotOf(v), t.pauser()
	if view == nil && v.Signs.Reflinks && pauser.Possible() {
		// A pause then reads no data.
		if view, err = instant.Stage([]*instant.Volume{v}, pauser); err != nil && !errors.Is(err, instant.ErrNotStaged) {
			return wire.Moment{}, err
		}
	}
	if view != nil {
		return view.Moment, t.readView(view, conn, func() error {
			_, err := t.pass(source, view.Trees[0], v.Size)
			return err
		})
	}
	remote := instant.NewRemote(v, source, func(tree transfer.Tree, size fstree.Size) (*transfer.Witness, error) {
		return t.pass(source, tree, size)
	})
	defer source.Manifest.Forget()
	moment, err := instant.Take([]instant.Copy{remote}, pauser)
	if err != nil {
		return moment, err
	}
	return moment, v.CheckWhole()
}

// recall gives the source the manifest that the move's last helper has left, or an empty one. The folder has that, and is the caller's
// to remove. It is nil if the disk takes no writes. Every pass then compares everything.
func (t *transferStep) recall(place volumedir.Place, source *transfer.Source) (*aside.Folder, error) {
	folder, err := aside.OfMove(place.Base(), t.Owner)
	if err != nil {
		return nil, nil //nolint:nilerr,nilnil // A disk that is full or read-only is the one that most needs leaving.
	}
	if t.Transfer.Verify {
		return folder, nil
	}
	source.Manifest = transfer.NewManifest(folder.Dir, aside.SpaceOf(folder.Dir).Limit)
	return folder, source.Recall()
}

func (t *transferStep) removeFolder(folder *aside.Folder, source *transfer.Source) {
	source.Manifest.Forget()
	if folder != nil {
		// The next sweep takes what stays.
		_ = folder.Remove()
	}
}

func (t *transferStep) preCopy(place volumedir.Place, dir *fstree.Dir, source *transfer.Source) error {
	t.sweep(place.Base())
	folder, err := t.recall(place, source)
	if err == nil {
		err = t.passUntilLittleChanges(t.watched(place.Base(), dir, folder, source.Manifest), source)
	}
	// Other moves from this disk may have counted on the same space meanwhile.
	if err == nil && source.Manifest != nil && source.Manifest.Pins != nil && spareForPins(place.Base(), folder) < 0 {
		err = source.Manifest.Pins.Drop()
	}
	left := false
	if err == nil {
		left, err = source.Leave()
	}
	if left {
		source.Manifest.Forget()
		folder.Close()
	} else {
		t.removeFolder(folder, source)
	}
	return err
}

// watched tests a volume's filesystem, and gives the manifest, if there is one, the pins that this allows.
func (t *transferStep) watched(base string, dir *fstree.Dir, folder *aside.Folder, manifest *transfer.Manifest) transfer.Tree {
	tree := transfer.Tree{Dir: dir}
	if manifest == nil {
		return tree
	}
	if tree.Signs = instant.SignsOf(folder.Dir, dir); tree.Signs.Times {
		// This is much quicker than flushing many files one by one. If it fails, so does that.
		_ = dir.SyncFilesystem()
	}
	if tree.Signs.Extents && t.Transfer.Pin {
		manifest.Pins = transfer.NewPins(folder.Dir, spareForPins(base, folder))
	}
	return tree
}

// spareForPins is what would be left if every file that a copy of the base has put aside were rewritten. Nobody watches the disk
// between the helpers of a move, so its pins must fit in that.
func spareForPins(base string, folder *aside.Folder) int64 {
	return aside.SpaceOf(folder.Dir).Spare() - aside.Bytes(context.Background(), base)
}

func (t *transferStep) passUntilLittleChanges(tree transfer.Tree, source *transfer.Source) error {
	for passes, before := 1, int64(0); ; passes++ {
		earlier := t.count.Sent.Load()
		if _, err := t.pass(source, tree, fstree.Size{}); err != nil {
			return err
		}
		sent := t.count.Sent.Load() - earlier
		hardlyLess := passes > 1 && sent > before/5*4
		if sent <= littleBytes || hardlyLess || passes == maxPasses {
			return nil
		}
		before = sent
	}
}

func (t *transferStep) awaitUnmounted(dir *fstree.Dir) error {
	for since := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		user, err := dir.MountedBy(t.nodeProc)
		if err != nil {
			return fmt.Errorf("cannot tell whether the volume is in use: %w", err)
		}
		if user == "" {
			t.update(func(p *wire.Progress) { p.Waiting = "" })
			return nil
		}
		if time.Since(since) > unmountWithin {
			return fmt.Errorf("the volume is still in use %s after its pods have ended: %s", unmountWithin, user)
		}
		t.update(func(p *wire.Progress) { p.Waiting = user })
	}
}

func (t *transferStep) lastPass(place volumedir.Place, dir *fstree.Dir, source *transfer.Source) error {
	if err := t.awaitUnmounted(dir); err != nil {
		return err
	}
	folder, err := t.recall(place, source)
	defer t.removeFolder(folder, source)
	if err != nil {
		return err
	}
	if source.Manifest != nil {
		source.Manifest.Pins = transfer.NewPins(folder.Dir, 0)
	}
	if _, err := t.pass(source, transfer.Tree{Dir: dir, AtRest: true}, fstree.Size{}); err != nil {
		return err
	}
	if user, err := dir.MountedBy(t.nodeProc); err != nil || user != "" {
		return errors.Join(errors.New("the volume may have been used during the last pass: "+user), err)
	}
	if err := transfer.CheckStillThere(place, dir); err != nil {
		return err
	}
	source.Moment.Consistency = wire.Unchanged
	return prove(place, t.Proof)
}
