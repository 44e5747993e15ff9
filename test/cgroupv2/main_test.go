//go:build cgroupv2

// Package cgroupv2 pauses, moves and fails over on a node that has cgroup v2 with systemd's driver. That node is an emulated guest,
// whose files a test reaches only through OnNode. See docs/development/testing.md.
package cgroupv2

import (
	"strings"
	"testing"

	"local-path-provisioner/test/kit"
)

// The guest is Node2, and the other node is an ordinary one.
const guest, other = kit.Node2, kit.Node1

func TestMain(m *testing.M) { kit.Main(m) }

// withGuest has the cluster to itself, and ends a test that would show nothing about cgroup v2.
func withGuest(t *testing.T) *kit.Env {
	t.Helper()
	e := kit.Exclusive(t)
	const want = "cgroup2fs\nsystemd\nactive\n"
	if got := e.OnNode(guest, `stat --file-system --format %T /sys/fs/cgroup; cat /proc/1/comm; systemctl is-active kubepods.slice || true`); got != want {
		t.Fatalf("the cgroups, first process and pods' slice of %s are %q, want %q: use 'make test-cgroup-v2'", guest, got, want)
	}
	return e
}

// adminArgs aims an admin's command at the test's install.
func adminArgs(e *kit.Env, args ...string) []string {
	return append(args, "--namespace", e.Namespace, "--provisioner-name", e.Provisioner)
}

// admin runs an admin's command that must succeed, and returns all that it printed.
func admin(e *kit.Env, args ...string) string {
	e.T.Helper()
	result := e.Try("", kit.Binary(), adminArgs(e, args...)...)
	e.T.Logf("%s\n%s", args, result.Output())
	if result.ExitCode != 0 {
		e.T.Fatalf("exit status %d", result.ExitCode)
	}
	return result.Output()
}

func wantPhrase(e *kit.Env, text, phrase string) {
	e.T.Helper()
	if !strings.Contains(text, phrase) {
		e.T.Errorf("%q lacks %q", text, phrase)
	}
}
