//go:build !linux

package nodecmd

import (
	"errors"

	"local-path-provisioner/internal/nodework"
)

var errNeedsLinux = errors.New("the volume commands run on a node and need Linux")

func (step) create() error { return errNeedsLinux }

func (step) delete() error { return errNeedsLinux }

func (step) run(nodework.Verb) error { return errNeedsLinux }
