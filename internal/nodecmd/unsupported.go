//go:build !linux

package nodecmd

import (
	"errors"

	"local-path-provisioner/internal/nodework"
)

var errNeedsLinux = errors.New("the volume commands run on a node and need Linux")

func create(_, _ string) error { return errNeedsLinux }

func remove(_, _ string) error { return errNeedsLinux }

func (step) run(nodework.Verb) error { return errNeedsLinux }
