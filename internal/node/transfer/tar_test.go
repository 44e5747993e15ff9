//go:build linux

package transfer

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

func exported(t *testing.T, dir string) []byte {
	t.Helper()
	var archive bytes.Buffer
	_, err := WriteTar(&archive, open(t, dir), wire.ExportHeader{})
	tt.Must(t, errors.Join(err, EndTar(&archive)))
	return archive.Bytes()
}

func gnuTar(t *testing.T, input []byte, args ...string) []byte {
	t.Helper()
	if version, _ := exec.Command("tar", "--version").Output(); !bytes.Contains(version, []byte("GNU tar")) {
		t.Skip("this needs GNU tar")
	}
	var complaints bytes.Buffer
	command := exec.Command("tar", args...)
	command.Stdin, command.Stderr = bytes.NewReader(input), &complaints
	out, err := command.Output()
	if err != nil || complaints.Len() > 0 {
		t.Fatalf("%v: %s", err, &complaints)
	}
	return out
}

func writeAt(t *testing.T, path string, size int64, offsets ...int64) {
	t.Helper()
	file, err := os.Create(path)
	for _, offset := range offsets {
		_, errWrite := file.WriteAt([]byte("data"), offset)
		err = errors.Join(err, errWrite)
	}
	tt.Must(t, errors.Join(err, file.Truncate(size), file.Close()))
}

func wantEqualTrees(t *testing.T, from, to string) {
	t.Helper()
	if got, want := describe(t, to), describe(t, from); !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	if size, err := fstree.Measure(t.Context(), open(t, to)); err != nil || size.Bytes > 1<<20 {
		t.Errorf("holes were filled: it takes %d bytes: %v", size.Bytes, err)
	}
}

func TestATarKeepsEverythingAlsoToAndFromGNUTar(t *testing.T) {
	tt.NeedRoot(t)
	long := strings.Repeat("n", 250)
	root := tt.New(t, "from/dir/program", "from/empty/", "from/caf\xe9 \n/é", "from/"+long+"/"+long, "from/out -> /"+long, "ours/stale", "gnu/", "back/")
	from := root + "/from"
	writeAt(t, from+"/holes \xff 13 GNU_sparse.x", 8<<20, 4<<10, 1<<20+3)
	writeAt(t, from+"/hole-first", 4<<20+4, 4<<20)
	writeAt(t, from+"/only-hole", 2<<20)
	writeAt(t, from+"/nothing", 0)
	tt.Must(t, errors.Join(
		os.Link(from+"/dir/program", from+"/link"), os.Link(from+"/hole-first", from+"/hole-link"), unix.Mkfifo(from+"/fifo", 0o640),
		unix.Mknod(from+"/null", unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3))), os.Chown(from, 5, 6), os.Lchown(from+"/out", 7, 8),
		os.Chown(from+"/dir/program", 2_000_000_000, 71), unix.Chmod(from+"/dir/program", 0o6755), unix.Chmod(from+"/empty", 0o1500),
	))
	setAttribute(t, from, "user.note", "")
	setAttribute(t, from+"/hole-first", "user.note", "a\x00\n20 GNU_sparse.name=x\n")
	setAttribute(t, from+"/link", "user.a=b%3D", "odd")
	setAttribute(t, from+"/link", "security.capability", capability)
	setAttribute(t, from+"/dir", "system.posix_acl_access", acl)
	archive := exported(t, from)

	_, err := ReadTar(bytes.NewReader(archive), open(t, root+"/ours"), 1<<20)
	tt.Must(t, err)
	gnuTar(t, archive, "--extract", "--xattrs", "--xattrs-include=*", "--directory", root+"/gnu")
	_, err = ReadTar(bytes.NewReader(gnuTar(t, nil, "--create", "--posix", "--sparse", "--xattrs", "--directory", from, ".")), open(t, root+"/back"), 1<<20)
	tt.Must(t, err)
	for _, to := range []string{"ours", "gnu", "back"} {
		wantEqualTrees(t, from, root+"/"+to)
		if _, err := unix.Getxattr(root+"/"+to+"/link", "user.a=b%3D", nil); err != nil {
			t.Errorf("%s: %v", to, err)
		}
	}
}

func TestAFileWithVeryManyHolesKeepsItsContentAndItsLargeHoles(t *testing.T) {
	root := tt.New(t, "from/", "to/")
	var offsets []int64
	for i := range int64(maxExtents + 10) {
		offsets = append(offsets, i*8<<10)
	}
	writeAt(t, root+"/from/f", 400<<20, offsets...)
	archive := exported(t, root+"/from")
	_, err := ReadTar(bytes.NewReader(archive), open(t, root+"/to"), 100<<20)
	if tt.Must(t, err); len(archive) > 200<<20 || !slices.Equal(describe(t, root+"/to"), describe(t, root+"/from")) {
		t.Errorf("the archive has %d bytes, or the copy differs", len(archive))
	}
}

// tarOf takes entries as treetest does, and "link => target" for a hard link.
func tarOf(t testing.TB, entries ...string) []byte {
	t.Helper()
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, entry := range entries {
		h := &tar.Header{Name: entry, Mode: 0o755, Uid: os.Getuid(), Gid: os.Getgid(), Size: int64(len(entry))}
		for arrow, kind := range map[string]byte{" -> ": tar.TypeSymlink, " => ": tar.TypeLink} {
			if name, target, ok := strings.Cut(entry, arrow); ok {
				h.Typeflag, h.Name, h.Linkname, h.Size = kind, name, target, 0
			}
		}
		if strings.HasSuffix(entry, "/") {
			h.Typeflag, h.Size = tar.TypeDir, 0
		}
		tt.Must(t, w.WriteHeader(h))
		_, _ = io.WriteString(w, entry[:h.Size])
	}
	tt.Must(t, w.Close())
	return archive.Bytes()
}

func TestATarMayHaveItsEntriesInAnyOrderOrTwice(t *testing.T) {
	root := tt.New(t, "to/", "outside/kept")
	_, err := ReadTar(bytes.NewReader(tarOf(t, "a/b/c", "x -> ../outside/kept", "a/d", "a/", "x", "x => x", "/abs/")), open(t, root+"/to"), 1<<20)
	tt.Must(t, err)
	tt.Want(t, root, "to/a/b/c", "to/a/d", "to/x", "to/abs/", "outside/kept")
	tt.WantMode(t, root+"/to/a/b", 0o755)
}

func TestABadTarIsRefusedByNameAndStaysInside(t *testing.T) {
	whole := tarOf(t, "a", "b")
	for want, archives := range map[string][][]byte{
		`has ".."`:           {tarOf(t, "../outside/new"), tarOf(t, "link => ../outside/kept")},
		"leads through":      {tarOf(t, "up -> ../outside", "up/new"), tarOf(t, "up -> ../outside", "up/")},
		"is a symlink":       {tarOf(t, "up -> ../outside", "link => up/kept")},
		"the volume itself":  {tarOf(t, ". -> ../outside")},
		"more than the":      {tarOf(t, strings.Fields("a b c d e f g h i j k l m n o p q")...), tarOf(t, strings.Repeat("d/", 300))},
		"cut short":          {nil, whole[:100], whole[:512], whole[:600], whole[:1024], whole[:2048], whole[:2560], slices.Concat(whole[:1024], bytes.Repeat([]byte("x"), 2000))},
		"as if two were joi": {slices.Concat(whole, whole)},
	} {
		for i, archive := range archives {
			root := tt.New(t, "to/", "outside/kept")
			outside := describe(t, root+"/outside")
			if _, err := ReadTar(bytes.NewReader(archive), open(t, root+"/to"), 64<<10); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s, case %d: got %v", want, i, err)
			}
			if !slices.Equal(describe(t, root+"/outside"), outside) {
				t.Errorf("%s, case %d: it wrote outside", want, i)
			}
		}
	}
}

func FuzzTarStaysInsideItsTarget(f *testing.F) {
	f.Add(tarOf(f, "d/", "d/f", "up -> ../outside", "link => d/f", "uq/kept"))
	f.Fuzz(func(t *testing.T, archive []byte) {
		root := tt.New(t, "to/", "outside/kept")
		outside, target := describe(t, root+"/outside"), open(t, root+"/to")
		_, _ = ReadTar(bytes.NewReader(archive), target, 1<<20)
		tt.Must(t, fstree.Clear(target))
		if tt.Want(t, root, "to/", "outside/kept"); !slices.Equal(describe(t, root+"/outside"), outside) {
			t.Error("it wrote outside")
		}
	})
}
