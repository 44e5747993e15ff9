//go:build linux

package treetest

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WantError fails the test unless err's text holds all the parts.
func WantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("succeeded, want an error with %q", parts)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("error %q lacks %q", err, part)
		}
	}
}

// New makes entries in a temporary directory and returns it.
func New(t testing.TB, entries ...string) string {
	t.Helper()
	root := t.TempDir()
	Add(t, root, entries...)
	return root
}

// Add makes entries and their parents: "dir/", "file", which holds its own name, and "link -> target".
func Add(t testing.TB, root string, entries ...string) {
	t.Helper()
	for _, entry := range entries {
		name, target, isLink := strings.Cut(entry, " -> ")
		path := filepath.Join(root, name)
		Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		switch {
		case isLink:
			Must(t, os.Symlink(target, path))
		case strings.HasSuffix(name, "/"):
			Must(t, os.MkdirAll(path, 0o755))
		default:
			Must(t, os.WriteFile(path, []byte(name), 0o644))
		}
	}
}

// Want fails the test unless root holds exactly these entries, written as for Add, and their parents.
func Want(t testing.TB, root string, entries ...string) {
	t.Helper()
	var got []string
	Must(t, fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		got = slices.DeleteFunc(got, func(other string) bool { return other == filepath.Dir(name)+"/" })
		if target, err := os.Readlink(filepath.Join(root, name)); err == nil {
			name += " -> " + target
		} else if entry.IsDir() {
			name += "/"
		}
		got = append(got, name)
		return nil
	}))
	slices.Sort(got)
	if !slices.Equal(got, slices.Sorted(slices.Values(entries))) {
		t.Errorf("%s holds %q, want %q", root, got, entries)
	}
}

// Stat describes a file, or a symlink itself.
func Stat(t testing.TB, path string) unix.Stat_t {
	t.Helper()
	var stat unix.Stat_t
	Must(t, unix.Lstat(path, &stat))
	return stat
}

// WantMode fails the test unless path has these permission, setuid, setgid and sticky bits.
func WantMode(t testing.TB, path string, mode uint32) {
	t.Helper()
	if got := Stat(t, path).Mode &^ unix.S_IFMT; got != mode {
		t.Errorf("%s has mode %04o, want %04o", path, got, mode)
	}
}

// Deep makes levels of nested directories, far past PATH_MAX if need be. Each has a file and an empty directory too.
func Deep(t testing.TB, root string, levels int) {
	t.Helper()
	dir, err := os.OpenRoot(root)
	Must(t, err)
	for range levels {
		Must(t, dir.Mkdir("before", 0o755))
		Must(t, dir.Mkdir("further-down", 0o755))
		Must(t, dir.WriteFile("file", []byte("deep"), 0o644))
		next, err := dir.OpenRoot("further-down")
		Must(t, err)
		Must(t, dir.Close())
		dir = next
	}
	Must(t, dir.Close())
}

// LimitFiles lowers the limit on open files until the test ends.
func LimitFiles(t testing.TB, files uint64) {
	t.Helper()
	var old unix.Rlimit
	Must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &old))
	Must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: files, Max: old.Max}))
	t.Cleanup(func() { Must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &old)) })
}
