//go:build quotavm && linux

// Package guest runs the `volume` commands on the guest's disks, with no more capabilities than a helper pod has.
package guest

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

const mib = 1 << 20

var (
	helperRights = []uintptr{unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_MKNOD, unix.CAP_SETFCAP}
	quotaRights  = slices.Concat(helperRights, []uintptr{unix.CAP_SYS_ADMIN})
)

// TestMain makes this program stand in for the product when it is called with the argument "volume".
func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != "volume" {
		os.Exit(m.Run())
	}
	cmd := node.Command()
	cmd.SetArgs(os.Args[2:])
	if cmd.Execute() != nil {
		os.Exit(1)
	}
}

// run runs a program with only the given capabilities.
func run(rights []uintptr, program string, args ...string) (out string, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // Never unlocked, so the thread ends with its smaller set.
		for right := range uintptr(unix.CAP_LAST_CAP + 1) {
			if !slices.Contains(rights, right) {
				err = errors.Join(err, unix.Prctl(unix.PR_CAPBSET_DROP, right, 0, 0, 0))
			}
		}
		output, runErr := exec.Command(program, args...).CombinedOutput()
		if out = string(output); runErr != nil {
			err = fmt.Errorf("%w: %s", runErr, out)
		}
	}()
	<-done
	return out, err
}

// step runs a built-in step, and returns what it printed followed by its termination message.
func step(t *testing.T, rights []uintptr, verb wire.Verb, request wire.Request) (string, error) {
	data, err := json.Marshal(request)
	file := t.TempDir() + "/request"
	if err := errors.Join(err, os.WriteFile(file, data, 0o600)); err != nil {
		return "", err
	}
	out, err := run(rights, "/proc/self/exe", "volume", string(verb),
		"--request", file, "--message-file", file+".message", "--host-root", "/", "--source-root", request.Base)
	message, _ := os.ReadFile(file + ".message")
	return out + string(message), err
}

func mustStep(t *testing.T, rights []uintptr, verb wire.Verb, request wire.Request) string {
	t.Helper()
	out, err := step(t, rights, verb, request)
	tt.Must(t, err)
	return out
}

func script(t *testing.T, action string, volume wire.Request) {
	t.Helper()
	_, err := run(helperRights, "env", wire.EnvBase+"="+volume.Base, os.Args[0], "volume", action, "-p", volume.Path)
	tt.Must(t, err)
}

// create makes a limited volume as a helper pod does, and returns the request that names it and its limit.
func create(t *testing.T, base, dir string, bytes int64) wire.Request {
	t.Helper()
	volume := wire.Request{Base: base, Path: base + "/" + dir, Bytes: bytes, Limited: true}
	volume.LimitID = mustStep(t, quotaRights, wire.Limit, volume)
	script(t, "create", volume)
	return volume
}

// write writes a file as a workload does, which may not pass a limit as root can on ext4.
func write(path string, megabytes int) error {
	_, err := run(nil, "dd", "if=/dev/zero", "of="+path, "bs=1M", fmt.Sprint("count=", megabytes), "conv=fsync")
	return err
}

func wantFull(t *testing.T, err error) {
	t.Helper()
	if text := strings.ToLower(fmt.Sprint(err)); !strings.Contains(text, "no space left") && !strings.Contains(text, "quota exceeded") {
		t.Errorf("got %v, want the limit to stop it", err)
	}
}
