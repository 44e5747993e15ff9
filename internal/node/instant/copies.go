//go:build linux

package instant

import (
	"fmt"
	"io"
	"os"

	"local-path-provisioner/internal/node/aside"
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/transfer"
)

// Local is the Copy whose target is on the same node, and so can be written during a pause.
type Local struct{ *transfer.Mirror }

// CatchUp implements Copy.
func (l Local) CatchUp() (*transfer.Witness, error) { return l.Pass() }

// Capture implements Copy.
func (l Local) Capture() (*transfer.Witness, error) { return l.Pass() }

// Deliver implements Copy.
func (Local) Deliver() error { return nil }

// Remote is the Copy whose target is on another node. During a pause, it puts the changed blocks aside in a file that has no name.
type Remote struct {
	volume *Volume
	source *transfer.Source
	// pass is the source's, with whatever its caller adds.
	pass  func(transfer.Tree, fstree.Size) (*transfer.Witness, error)
	space aside.Space
	spool *os.File
}

// NewRemote gives the source a manifest.
func NewRemote(v *Volume, source *transfer.Source, pass func(transfer.Tree, fstree.Size) (*transfer.Witness, error)) *Remote {
	space := aside.SpaceOf(v.base)
	source.Manifest = transfer.NewManifest(v.base, space.Limit)
	return &Remote{volume: v, source: source, pass: pass, space: space}
}

// CatchUp implements Copy.
func (r *Remote) CatchUp() (*transfer.Witness, error) { return r.pass(r.volume.Tree, r.volume.Size) }

// Capture implements Copy.
func (r *Remote) Capture() (*transfer.Witness, error) {
	spool, err := r.volume.base.TempFile()
	if err != nil {
		return nil, notPutAside(err)
	}
	witness, err := r.source.PassAside(r.volume.Tree, r.space.Limit(spool))
	if err != nil {
		_ = spool.Close() // It has no name.
		return nil, notPutAside(err)
	}
	r.spool = spool
	return witness, nil
}

func notPutAside(cause error) error {
	return notCapturedError{fmt.Errorf("the last changes could not be put aside: %w; free some space on the source's disk, or stop the workload first", cause)}
}

// Deliver implements Copy.
func (r *Remote) Deliver() error {
	spool := r.spool
	if spool == nil {
		return nil
	}
	r.spool = nil
	defer spool.Close()
	if _, err := spool.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return r.source.Deliver(spool)
}
