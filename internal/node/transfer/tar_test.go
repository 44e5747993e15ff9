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
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

func exported(t *testing.T, dir string) []byte {
	t.Helper()
	var archive bytes.Buffer
	_, _, err := WriteTar(&archive, Tree{Dir: open(t, dir)}, wire.ExportHeader{})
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

// writeStriped gives a file so many blocks of data, each so many bytes after the last.
func writeStriped(t *testing.T, path string, blocks, step int64) {
	t.Helper()
	var offsets []int64
	for i := range blocks {
		offsets = append(offsets, i*step)
	}
	writeAt(t, path, (blocks-1)*step+4, offsets...)
}

func wantBlocksOf(t *testing.T, from, to string) {
	t.Helper()
	const slack = 2 << 20
	if got, want := tt.Stat(t, to).Blocks*512, tt.Stat(t, from).Blocks*512; got > want+slack || got < want-slack {
		t.Errorf("%s takes %d bytes, and its source %d", to, got, want)
	}
}

func TestAFileWithVeryManyHolesStaysSparse(t *testing.T) {
	// More holes than an export's map lists.
	const blocks, data = 54_000, 54_000 * 4 << 10
	root := tt.New(t, "from/", "to/")
	writeStriped(t, root+"/from/f", blocks, 8<<10)
	archive, err := os.Create(root + "/export.tar")
	tt.Must(t, err)
	defer archive.Close()
	_, _, err = WriteTar(archive, Tree{Dir: open(t, root+"/from")}, wire.ExportHeader{})
	tt.Must(t, errors.Join(err, EndTar(archive)))
	size := tt.Stat(t, archive.Name()).Size
	if size > data*11/10 {
		t.Errorf("the archive has %d bytes for %d of data", size, data)
	}
	_, err = ReadTar(io.NewSectionReader(archive, 0, size), open(t, root+"/to"), data+2<<20)
	tt.Must(t, err)
	if !slices.Equal(describe(t, root+"/to"), describe(t, root+"/from")) {
		t.Error("the copy differs")
	}
	// An earlier release reads exports so.
	earlier := tar.NewReader(io.NewSectionReader(archive, 0, size))
	for range 3 {
		_, err := earlier.Next()
		tt.Must(t, err)
	}
}

// GNU tar lists every hole, however many there are.
func TestAMapOfHolesMayBeLongerThanAnExportsEver(t *testing.T) {
	root := tt.New(t, "to/")
	want := bytes.Repeat([]byte("x\x00"), 150_000)
	tt.Must(t, os.WriteFile(root+"/f", want, 0o600))
	file, err := os.Open(root + "/f")
	tt.Must(t, err)
	defer file.Close()
	var extents []extent
	for offset := 0; offset < len(want); offset += 2 {
		extents = append(extents, extent{int64(offset), 1})
	}
	var archive bytes.Buffer
	h := metadata{mode: unix.S_IFREG | 0o600, uid: uint32(os.Getuid()), gid: uint32(os.Getgid()), modified: time.Unix(1, 0)}.tarHeader("f")
	err = (&packer{to: &archive, buffer: make([]byte, chunkBytes)}).regular(h, &content{File: file, size: int64(len(want))}, extents, true)
	tt.Must(t, errors.Join(err, EndTar(&archive)))
	_, err = ReadTar(&archive, open(t, root+"/to"), 1<<20)
	tt.Must(t, err)
	if got, err := os.ReadFile(root + "/to/f"); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the copy differs: %v", err)
	}
}

func TestAnEarlierExportThatSpeltOutItsHolesGetsThemBack(t *testing.T) {
	root := tt.New(t, "from/", "to/")
	writeStriped(t, root+"/from/holes", 20_002, 8<<10)
	tt.Must(t, os.WriteFile(root+"/from/log", make([]byte, 24<<20), 0o600))
	from, to := io.Pipe()
	defer from.Close()
	go func() {
		w := tar.NewWriter(to)
		to.CloseWithError(errors.Join(w.WriteHeader(wire.ExportHeader{UsedBytes: 103 << 20}.Tar()), w.AddFS(os.DirFS(root+"/from")), w.Close()))
	}()
	_, err := ReadTar(from, open(t, root+"/to"), 128<<20)
	tt.Must(t, err)
	for _, name := range []string{"/holes", "/log"} {
		wantBlocksOf(t, root+"/from"+name, root+"/to"+name)
		if out, err := exec.Command("cmp", root+"/from"+name, root+"/to"+name).CombinedOutput(); err != nil {
			t.Errorf("%v: %s", err, out)
		}
	}
}

func TestEachFormOfGNUTarGivesWhatGNUTarUnpacks(t *testing.T) {
	long := strings.Repeat("n", 200)
	root := tt.New(t, "from/dir/f", "from/empty/", "from/"+long+"/"+long, "from/link -> "+long)
	writeStriped(t, root+"/from/holes", 40, 64<<10)
	writeAt(t, root+"/from/only-hole", 1<<20)
	for _, options := range []string{
		"--label=x", "--posix --label=x", "--listed-incremental=NEW", "--posix --listed-incremental=NEW", "--incremental --label=x",
		"--format=oldgnu --sparse", "--sparse --hole-detection=raw", "--blocking-factor=1", "--blocking-factor=2048",
		"--posix --sparse-version=0.0", "--posix --sparse-version=0.1", "--posix --sparse-version=1.0",
	} {
		t.Run(options, func(t *testing.T) {
			work := tt.New(t, "gnu/", "ours/")
			args := strings.Fields(strings.ReplaceAll(options, "NEW", work+"/state"))
			archive := gnuTar(t, nil, append(args, "--create", "--directory", root+"/from", ".")...)
			gnuTar(t, archive, "--extract", "--preserve-permissions", "--delay-directory-restore", "--directory", work+"/gnu")
			result, err := ReadTar(bytes.NewReader(archive), open(t, work+"/ours"), 8<<20)
			tt.Must(t, err)
			if got, want := describe(t, work+"/ours"), describe(t, work+"/gnu"); !slices.Equal(got, want) {
				t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
			}
			if result != (wire.Progress{}) {
				t.Errorf("it reports %+v", result)
			}
		})
	}
}

func TestALaterIncrementalTarSaysWhatItLacks(t *testing.T) {
	for _, format := range []string{"--format=gnu", "--format=posix"} {
		root := tt.New(t, "from/a", "from/dir/b", "to/")
		args := []string{format, "--create", "--listed-incremental", root + "/state", "--directory", root + "/from", "."}
		gnuTar(t, nil, args...)
		result, err := ReadTar(bytes.NewReader(gnuTar(t, nil, args...)), open(t, root+"/to"), 1<<20)
		if err != nil || !strings.Contains(result.Dropped, "leaves 2 files to an earlier one") {
			t.Errorf("%s: %+v, %v", format, result, err)
		}
	}
}

func TestAHoleOfAnyLengthIsNotReadThrough(t *testing.T) {
	root := tt.New(t, "from/", "to/")
	const size = 15 << 40
	for _, name := range []string{"a", "b"} {
		writeAt(t, root+"/from/"+name, size, size-4)
	}
	_, err := ReadTar(bytes.NewReader(exported(t, root+"/from")), open(t, root+"/to"), 1<<20)
	tt.Must(t, err)
	if stat := tt.Stat(t, root+"/to/b"); stat.Size != size || stat.Blocks == 0 {
		t.Errorf("it has %d bytes in %d blocks", stat.Size, stat.Blocks)
	}
}

func TestAnExportKeepsPreallocationAndItsMarkAndGNUTarMindsNeither(t *testing.T) {
	root := tt.New(t, "from/", "to/", "gnu/")
	files := map[string]struct{ size, offset, length int64 }{"whole": {8 << 20, 0, 8 << 20}, "past-end": {0, 0, 8 << 20}, "between-holes": {64 << 20, 16 << 20, 8 << 20}}
	for name, f := range files {
		file, err := os.Create(root + "/from/" + name)
		tt.Must(t, errors.Join(err, file.Truncate(f.size)))
		tt.Must(t, errors.Join(unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, f.offset, f.length), file.Close()))
	}
	var archive bytes.Buffer
	_, _, err := WriteTar(&archive, Tree{Dir: open(t, root+"/from")}, wire.ExportHeader{})
	tt.Must(t, errors.Join(err, MarkChanged(&archive, open(t, root+"/from"), wire.ExportHeader{}), EndTar(&archive)))
	gnuTar(t, archive.Bytes(), "--extract", "--preserve-permissions", "--directory", root+"/gnu")
	if _, err := ReadTar(bytes.NewReader(archive.Bytes()), open(t, root+"/to"), 12<<20); err == nil || !strings.Contains(err.Error(), "more than the volume's size") {
		t.Errorf("preallocation beyond the size gives %v", err)
	}
	result, err := ReadTar(&archive, open(t, root+"/to"), 32<<20)
	if err != nil || result != (wire.Progress{Moment: wire.Moment{Consistency: wire.Changed}}) {
		t.Fatalf("%+v, %v", result, err)
	}
	for name := range files {
		wantBlocksOf(t, root+"/from/"+name, root+"/to/"+name)
	}
	for _, to := range []string{"/to", "/gnu"} {
		if !slices.Equal(describe(t, root+to), describe(t, root+"/from")) {
			t.Errorf("%s differs", to)
		}
	}
}

func TestOnlyTheSmallestGapsAreClosed(t *testing.T) {
	got := closeGaps([]extent{{0, 1}, {3, 1}, {10, 1}, {13, 1}, {15, 1}, {18, 1}}, 3)
	if want := []extent{{0, 4}, {10, 6}, {18, 1}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAWrongMapOfHolesIsRefused(t *testing.T) {
	root := tt.New(t, "from/", "to/")
	writeAt(t, root+"/from/f", 1<<20, 8<<10)
	archive, right := exported(t, root+"/from"), "2\n8192\n4096\n1048576\n0\n"
	for _, wrong := range []string{"2\n8192\n4095\n1048576\n0\n", "2\n8192\n4096\n9048576\n0\n", "2\n8192\n4096\n0000001\n0\n", "3\n8192\n4096\n1048576\n0\n", "2\n-192\n4096\n1048576\n0\n"} {
		_, err := ReadTar(bytes.NewReader(bytes.Replace(archive, []byte(right), []byte(wrong), 1)), open(t, root+"/to"), 1<<20)
		if !errors.Is(err, tar.ErrHeader) {
			t.Errorf("%q gives %v", wrong, err)
		}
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
	sparse := f.TempDir()
	if err := errors.Join(os.WriteFile(sparse+"/f", []byte("data"), 0o600), os.Truncate(sparse+"/f", 1<<20)); err != nil {
		f.Fatal(err)
	}
	for _, format := range []string{"--format=gnu", "--format=posix"} {
		if archive, err := exec.Command("tar", format, "--create", "--sparse", "--blocking-factor=1", "--directory", sparse, "f").Output(); err == nil {
			f.Add(archive)
		}
	}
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
