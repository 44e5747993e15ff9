package tarfile

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"local-path-provisioner/internal/api/wire"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func export(t *testing.T) []byte {
	t.Helper()
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	must(t, errors.Join(w.WriteHeader(wire.ExportHeader{UsedBytes: 7}.Tar()), w.Close()))
	return archive.Bytes()
}

func read(t *testing.T, stdin []byte) ([]byte, *wire.ExportHeader, error) {
	t.Helper()
	in, err := Open(t.Context(), Pipe, bytes.NewReader(stdin))
	if err != nil {
		return nil, nil, err
	}
	defer in.Close()
	got, err := io.ReadAll(in)
	return got, in.Header, err
}

func TestAFileIsCompressedByItsNameAndReadByItsContent(t *testing.T) {
	for name, magic := range map[string]string{"a.tar": "pax_", "a.tar.zst": "\x28\xb5", "a.TGZ": "\x1f\x8b"} {
		name = filepath.Join(t.TempDir(), name)
		out, err := Create(name, nil)
		must(t, err)
		_, err = out.Write(export(t))
		must(t, errors.Join(err, out.Commit()))
		stored, err := os.ReadFile(name)
		must(t, err)
		got, header, err := read(t, stored)
		if err != nil || !bytes.HasPrefix(stored, []byte(magic)) || !bytes.Equal(got, export(t)) || header.UsedBytes != 7 {
			t.Errorf("%s begins with %q and has the header %v: %v", name, stored[:4], header, err)
		}
		if _, _, err := read(t, stored[:len(stored)-2]); magic != "pax_" && (err == nil || !strings.Contains(err.Error(), "cut short")) {
			t.Errorf("%s without its last bytes: %v", name, err)
		}
	}
}

func TestAFailedExportLeavesTheOldFileAndSpoilsAPipe(t *testing.T) {
	name := filepath.Join(t.TempDir(), "a.tar")
	must(t, os.WriteFile(name, []byte("old"), 0o600))
	var pipe bytes.Buffer
	for _, name := range []string{name, Pipe} {
		out, err := Create(name, &pipe)
		must(t, err)
		_, err = out.Write(export(t)[:1024])
		must(t, errors.Join(err, out.Abort()))
	}
	left, _ := os.ReadDir(filepath.Dir(name))
	if old, _ := os.ReadFile(name); string(old) != "old" || len(left) != 1 {
		t.Errorf("the file holds %q, beside %v", old, left)
	}
	archive := tar.NewReader(&pipe)
	_, _ = archive.Next()
	if _, err := archive.Next(); !errors.Is(err, tar.ErrHeader) {
		t.Errorf("the pipe's archive goes on with %v", err)
	}
}

func TestWhatIsNoTarIsRefusedAtOnce(t *testing.T) {
	later := bytes.Replace(export(t), []byte("export 1 "), []byte("export 3 "), 1)
	for want, input := range map[string][]byte{"is empty": nil, "no tar": []byte("hello"), "zstd or gzip": bytes.Repeat([]byte("\xfd7zXZ"), 500), `version "3"`: later} {
		if _, _, err := read(t, input); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func compressed(t *testing.T, extension string, data []byte) []byte {
	t.Helper()
	name := filepath.Join(t.TempDir(), "a"+extension)
	out, err := Create(name, nil)
	must(t, err)
	_, err = out.Write(data)
	must(t, errors.Join(err, out.Commit()))
	stored, err := os.ReadFile(name)
	must(t, err)
	return stored
}

func TestCompressedInputMayComeInPartsAndBePadded(t *testing.T) {
	// pzstd puts such a frame, with the length of the next, before each frame of data.
	skippable := []byte("\x50\x2a\x4d\x18\x04\x00\x00\x00size")
	for extension, between := range map[string][]byte{".gz": nil, ".zst": skippable} {
		parts := slices.Concat(between, compressed(t, extension, export(t)[:700]), between, compressed(t, extension, export(t)[700:]))
		for _, zeros := range []int{0, 1, 2, 3, 4, 5, 10240} {
			padded := slices.Concat(parts, make([]byte, zeros))
			if got, header, err := read(t, padded); err != nil || header == nil || !bytes.Equal(got, export(t)) {
				t.Errorf("%s with %d zeros gives %d bytes: %v", extension, zeros, len(got), err)
			}
			if _, _, err := read(t, append(padded, "something else"...)); err == nil || !strings.Contains(err.Error(), "other data follows") {
				t.Errorf("%s with %d zeros and then text: %v", extension, zeros, err)
			}
		}
		for lacks := 1; lacks < 10; lacks++ {
			if _, _, err := read(t, parts[:len(parts)-lacks]); err == nil || !strings.Contains(err.Error(), "cut short") {
				t.Errorf("%s without %d bytes: %v", extension, lacks, err)
			}
		}
		cut := slices.Concat(parts[:len(parts)-4], make([]byte, 10240))
		cut[len(parts)-5]++
		if _, _, err := read(t, cut); err == nil {
			t.Errorf("%s with zeros in place of its checksum was read", extension)
		}
	}
}
