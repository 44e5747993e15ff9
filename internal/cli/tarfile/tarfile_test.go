package tarfile

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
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

func read(t *testing.T, name string, stdin []byte) ([]byte, *wire.ExportHeader, error) {
	t.Helper()
	in, err := Open(t.Context(), name, bytes.NewReader(stdin))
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
		got, header, err := read(t, Pipe, stored)
		if err != nil || !bytes.HasPrefix(stored, []byte(magic)) || !bytes.Equal(got, export(t)) || header.UsedBytes != 7 {
			t.Errorf("%s begins with %q and has the header %v: %v", name, stored[:4], header, err)
		}
		if _, _, err := read(t, Pipe, stored[:len(stored)-2]); magic != "pax_" && (err == nil || !strings.Contains(err.Error(), "cut short")) {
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
	later := bytes.Replace(export(t), []byte("export 1 "), []byte("export 2 "), 1)
	for want, input := range map[string][]byte{"is empty": nil, "no tar": []byte("hello"), "zstd or gzip": bytes.Repeat([]byte("\xfd7zXZ"), 500), `version "2"`: later} {
		if _, _, err := read(t, Pipe, input); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
