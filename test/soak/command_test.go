//go:build soak

package soak

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"time"

	"local-path-provisioner/test/kit"
)

// admin runs one of the admin's commands for a life, and returns its standard output.
func (s *soak) admin(ctx context.Context, l *life, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, *patience/4)
	defer cancel()
	command := exec.CommandContext(ctx, kit.Binary(), append(args, "--provisioner-name", s.Provisioner)...)
	// An interrupt lets the command remove its helper pod.
	command.Cancel, command.WaitDelay = func() error { return command.Process.Signal(os.Interrupt) }, 10*time.Second
	var stderr bytes.Buffer
	command.Stderr = &stderr
	stdout, err := command.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", args[0], err, bytes.TrimSpace(stderr.Bytes()))
		l.commandFailures = append(l.commandFailures, fmt.Sprint(clock(time.Now()), " ", err))
	}
	return stdout, err
}
