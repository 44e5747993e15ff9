//go:build !linux

package node

import (
	"errors"
	"io"

	"local-path-provisioner/internal/api/wire"
)

var errNeedsLinux = errors.New("the volume commands run on a node and need Linux")

func (step) create() error { return errNeedsLinux }

func (step) delete() error { return errNeedsLinux }

func (step) run(wire.Verb) error { return errNeedsLinux }

func serve([]string, bool, io.Writer) error { return errNeedsLinux }
