//go:build linux

package config

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestOnlyOurOwnScriptCountsAsDefault(t *testing.T) {
	notepad := File{Name: KeySetup, Data: "\ufeff" + strings.ReplaceAll(defaultSetup, "\n", "\r\n")}
	v := mustBuild(t, Files{Setup: notepad, Teardown: File{Name: KeyTeardown, Data: defaultTeardown + "sync\n"}})
	if v.Setup != defaultSetup || !v.DefaultSetup() || v.DefaultTeardown() {
		t.Errorf("got %v", v.Settings())
	}
	if v := mustBuild(t, withConfig("sharedFileSystemPath: /a\nsetupCommand: /a")); v.DefaultSetup() || !v.DefaultTeardown() {
		t.Errorf("got %v", v.Settings())
	}
}

func TestScriptsMustFitAPodsAnnotations(t *testing.T) {
	_, err := Files{Setup: File{Name: KeySetup, Data: strings.Repeat("#", maxScriptsSize)}}.Build(false)
	wantProblems(t, err, "a helper pod can carry")
}

// bareImage runs a script with nothing on PATH but the named programs.
func bareImage(t *testing.T, programs ...string) func(script string, env ...string) error {
	t.Helper()
	bin := t.TempDir()
	for _, program := range programs {
		path, err := exec.LookPath(program)
		if err != nil {
			t.Fatal(err)
		}
		if err := os.Symlink(path, filepath.Join(bin, program)); err != nil {
			t.Fatal(err)
		}
	}
	return func(script string, env ...string) error {
		cmd := exec.CommandContext(t.Context(), "/bin/sh", "-c", script)
		cmd.Env = append([]string{"PATH=" + bin}, env...)
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
		return nil
	}
}

func TestDefaultScriptsNeedOnlyMkdirAndRm(t *testing.T) {
	run := bareImage(t, "mkdir", "rm")
	for perm, want := range map[string]fs.FileMode{"": 0o777, "0750": 0o750} {
		// No VOL_BASE, as under the Rancher binary.
		dir := filepath.Join(t.TempDir(), "new base", "$(id) *")
		if err := run(defaultSetup, "VOL_DIR="+dir, "VOL_PERM="+perm); err != nil {
			t.Fatal(err)
		}
		if info, err := os.Stat(dir); err != nil || info.Mode().Perm() != want {
			t.Errorf("got %v, %v; want mode %v", info, err, want)
		}
		for range 2 {
			if err := run(defaultTeardown, "VOL_DIR="+dir); err != nil {
				t.Fatal(err)
			}
		}
		if left, err := os.ReadDir(filepath.Dir(dir)); err != nil || len(left) > 0 {
			t.Errorf("left %v, %v", left, err)
		}
	}
}

func TestDefaultSetupMakesNothingForAnOwnerItCannotSet(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "volume")
	err := bareImage(t, "mkdir")(defaultSetup, "VOL_DIR="+dir, "VOL_GROUP=5")
	if _, absent := os.Stat(dir); err == nil || !strings.Contains(err.Error(), "need chown") || absent == nil {
		t.Errorf("got %v; stat: %v", err, absent)
	}
}

func TestDefaultScriptsFollowNoSymlinkAndPruneOnlyBelowTheBase(t *testing.T) {
	run, base, outside := bareImage(t, "mkdir", "rm", "rmdir"), t.TempDir(), t.TempDir()
	for _, script := range []string{defaultSetup, defaultTeardown} {
		if err := run(script, "VOL_BASE="+base, "VOL_DIR="+base+"/a/b/c"); err != nil {
			t.Fatal(err)
		}
	}
	if left, err := os.ReadDir(base); err != nil || len(left) > 0 {
		t.Errorf("left %v, %v", left, err)
	}
	if err := os.Symlink(outside, base+"/link"); err != nil {
		t.Fatal(err)
	}
	for _, script := range []string{defaultSetup, defaultTeardown} {
		if err := run(script, "VOL_BASE="+base, "VOL_DIR="+base+"/link/volume"); err == nil || !strings.Contains(err.Error(), "is a symlink") {
			t.Errorf("got %v", err)
		}
	}
}
