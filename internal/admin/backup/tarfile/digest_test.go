package tarfile

import (
	"archive/tar"
	"bytes"
	"errors"
	"strings"
	"testing"
	"time"

	"local-path-provisioner/internal/api/wire"
)

// claimIn returns a claim with a file, a hard link and a symlink, after edit has changed the file's entry and content.
func claimIn(t *testing.T, folder string, edit func(*tar.Header, []byte)) Claim {
	t.Helper()
	header := wire.ExportHeader{Folder: folder, Exported: time.Now()}
	file, content := &tar.Header{Name: folder + "/dir/a", Mode: 0o640, Size: 4}, []byte("text")
	edit(file, content)
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	must(t, errors.Join(w.WriteHeader(header.Tar()), w.WriteHeader(&tar.Header{Name: folder + "/dir/", Typeflag: tar.TypeDir}), w.WriteHeader(file)))
	_, err := w.Write(content)
	must(t, errors.Join(err,
		w.WriteHeader(&tar.Header{Name: folder + "/hard", Typeflag: tar.TypeLink, Linkname: folder + "/dir/a"}),
		w.WriteHeader(&tar.Header{Name: folder + "/soft", Typeflag: tar.TypeSymlink, Linkname: "dir/a"})))
	if folder == "changed" {
		must(t, w.WriteHeader(&tar.Header{Name: folder + "/", Typeflag: tar.TypeDir, PAXRecords: map[string]string{"comment": wire.ChangedComment}}))
	}
	must(t, w.Close())
	return Claim{Reader: &out, Header: &header}
}

func unedited(*tar.Header, []byte) {}

func TestADigestFollowsTheFilesAndNotTheClaim(t *testing.T) {
	digest := func(folder string, edit func(*tar.Header, []byte)) Digest {
		d, err := claimIn(t, folder, edit).Digest()
		must(t, err)
		return d
	}
	want := digest("db", unedited)
	if want.Files != 3 || want.Bytes != 4 || digest("scratch", unedited) != want || digest("changed", unedited) != want {
		t.Errorf("the same files give %+v, and other digests under other names", want)
	}
	for what, edit := range map[string]func(*tar.Header, []byte){
		"content": func(_ *tar.Header, content []byte) { content[0]++ },
		"name":    func(h *tar.Header, _ []byte) { h.Name += "x" },
		"mode":    func(h *tar.Header, _ []byte) { h.Mode = 0o600 },
		"owner":   func(h *tar.Header, _ []byte) { h.Uid++ },
		"time":    func(h *tar.Header, _ []byte) { h.ModTime = time.Unix(1, 0) },
	} {
		if digest("db", edit) == want {
			t.Errorf("another %s gives the same digest", what)
		}
	}
}

func TestOnlyAFileIsExtracted(t *testing.T) {
	for path, want := range map[string]string{
		"dir/a": "text", "hard": `hard link to "dir/a"`, "soft": "is a symlink", "dir": "is a directory", "a": `there is no "a"`, "db/dir/a": "there is no",
	} {
		var got strings.Builder
		if err := claimIn(t, "db", unedited).Extract(path, &got); err != nil {
			got.WriteString(err.Error())
		}
		if !strings.Contains(got.String(), want) {
			t.Errorf("%s: got %q, want %q", path, got.String(), want)
		}
	}
}
