//go:build !linux

package restic

import "os/exec"

// dieWithParent can do nothing here. Only the job saves backups, and that runs on Linux.
func dieWithParent(*exec.Cmd) {}
