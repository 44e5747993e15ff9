//go:build linux

// Package treetest builds directory trees for tests, and runs tests with other mounts, permissions and kernels.
package treetest

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

const childVariable = "TREETEST_CHILD"

// WithMounts runs test in a mount namespace of its own, on this kernel and as on those that lack openat2.
func WithMounts(t *testing.T, test func(t *testing.T)) {
	t.Helper()
	for name, openat2 := range map[string]unix.Errno{"this kernel": 0, "old kernel": unix.ENOSYS, "old seccomp profile": unix.EPERM} {
		t.Run(name, func(t *testing.T) {
			attr := &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
			if os.Geteuid() != 0 {
				attr.Cloneflags = unix.CLONE_NEWUSER
				attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
				attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
			}
			if inChild(t, attr) {
				if openat2 != 0 {
					failOpenat2(t, openat2)
				}
				test(t)
			}
		})
	}
}

// Unprivileged runs test in a process of its own that is not root's.
func Unprivileged(t *testing.T, test func(t *testing.T)) {
	t.Helper()
	attr := &syscall.SysProcAttr{}
	if os.Geteuid() == 0 {
		attr.Credential = &syscall.Credential{Uid: 65534, Gid: 65534}
	}
	if inChild(t, attr) {
		test(t)
	}
}

// NeedRoot skips a test that gives files to other users.
func NeedRoot(t *testing.T) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("only root can give files away")
	}
}

// inChild starts the running test again in a new process, and is true there.
func inChild(t *testing.T, attr *syscall.SysProcAttr) bool {
	t.Helper()
	if os.Getenv(childVariable) == t.Name() {
		return true
	}
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.run", pattern)
	cmd.Env = append(os.Environ(), childVariable+"="+t.Name())
	cmd.SysProcAttr = attr
	out, err := cmd.CombinedOutput()
	var exit *exec.ExitError
	switch {
	case errors.As(err, &exit):
		t.Fatalf("%s", out)
	case err != nil:
		t.Skipf("no permission to start a process with its own mounts or user: %v", err)
	case !bytes.Contains(out, []byte("--- PASS: "+t.Name()+" ")):
		t.Skipf("%s", out)
	}
	return false
}

func failOpenat2(t *testing.T, errno unix.Errno) {
	t.Helper()
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_OPENAT2, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(errno)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_, _, failed := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC,
		uintptr(unsafe.Pointer(&program)))
	if failed != 0 {
		t.Skipf("no permission to filter system calls: %v", failed)
	}
}

// Bind mounts source at target until the test ends. It is for tests under WithMounts.
func Bind(t *testing.T, source, target string) {
	t.Helper()
	mount(t, source, target, "", unix.MS_BIND, "")
}

// Disk mounts a new filesystem of the given size, such as "4m", until the test ends.
func Disk(t *testing.T, target, size string) {
	t.Helper()
	Must(t, os.MkdirAll(target, 0o755))
	mount(t, "tmpfs", target, "tmpfs", 0, "size="+size)
}

func mount(t *testing.T, source, target, kind string, flags uintptr, options string) {
	t.Helper()
	err := unix.Mount(source, target, kind, flags, options)
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES) {
		t.Skipf("no permission to mount: %v", err)
	}
	Must(t, err)
	t.Cleanup(func() { Must(t, unix.Unmount(target, unix.MNT_DETACH)) })
}
