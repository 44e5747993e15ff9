package tarfile

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"local-path-provisioner/internal/api/wire"
)

func named(name string) wire.Metadata { return wire.Metadata{Claim: wire.ClaimMetadata{Name: name}} }

// several has the group of data and wal, which changed while it was read, and site by itself.
func several(t testing.TB) []byte {
	t.Helper()
	var file bytes.Buffer
	w := tar.NewWriter(&file)
	err := w.WriteHeader(wire.ExportHeader{Groups: [][]wire.Metadata{{named("data"), named("wal")}, {named("site")}}}.Tar())
	for _, name := range []string{"data", "wal", "site"} {
		// A file that looks like the start of another claim.
		var decoy bytes.Buffer
		err = errors.Join(err, tar.NewWriter(&decoy).WriteHeader(wire.ExportHeader{Folder: "site"}.Tar()),
			w.WriteHeader(wire.ExportHeader{Claim: named(name), Folder: name}.Tar()),
			w.WriteHeader(&tar.Header{Name: name + "/" + strings.Repeat("long\n13 size=99\n", 20), Size: int64(decoy.Len()), Format: tar.FormatPAX}))
		_, errWrite := w.Write(decoy.Bytes())
		if err = errors.Join(err, errWrite); name == "wal" {
			err = errors.Join(err, w.WriteHeader(&tar.Header{Name: "wal/", PAXRecords: map[string]string{"comment": wire.ChangedComment}}))
		}
	}
	if err := errors.Join(err, w.Close()); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func each(t *testing.T, file []byte, take func(Claim) error) (*Input, error) {
	t.Helper()
	in, err := Open(t.Context(), Pipe, bytes.NewReader(file))
	if err != nil {
		return nil, err
	}
	return in, in.Each(take)
}

func passOver(Claim) error { return nil }

func TestEachClaimIsATarOfItsOwn(t *testing.T) {
	var folders []string
	_, err := each(t, several(t), func(claim Claim) error {
		for archive := tar.NewReader(claim); ; {
			h, err := archive.Next()
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			if folder, _, _ := strings.Cut(h.Name, "/"); h.Typeflag == tar.TypeReg {
				folders = append(folders, claim.Header.Folder+":"+folder)
			}
		}
	})
	if want := []string{"data:data", "wal:wal", "site:site"}; err != nil || !slices.Equal(folders, want) {
		t.Errorf("got %q, want %q: %v", folders, want, err)
	}
}

func TestAGroupsMarkCountsForAllOfItAlsoIfItsClaimIsPassedOver(t *testing.T) {
	in, err := each(t, several(t), passOver)
	if err != nil || !in.Changed("data") || !in.Changed("wal") || in.Changed("site") {
		t.Errorf("data %t, wal %t, site %t: %v", in.Changed("data"), in.Changed("wal"), in.Changed("site"), err)
	}
}

func TestAFileOfEightGibibytesIsPassedOverByItsRecord(t *testing.T) {
	const size = 8<<30 + 1
	var start bytes.Buffer
	w := tar.NewWriter(&start)
	if err := errors.Join(w.WriteHeader(wire.ExportHeader{Groups: [][]wire.Metadata{{named("a")}}}.Tar()),
		w.WriteHeader(wire.ExportHeader{Folder: "a"}.Tar()), w.WriteHeader(&tar.Header{Name: "a/f", Size: size, Format: tar.FormatPAX})); err != nil {
		t.Fatal(err)
	}
	// Taken for a file of no size, it would end in time.
	if _, err := each(t, append(start.Bytes(), endBlocks...), passOver); !errors.Is(err, errCutShort) {
		t.Errorf("got %v", err)
	}
}

func TestAnExportThatIsCutAnywhereOrHasMoreIsRefused(t *testing.T) {
	file := several(t)
	for length := 0; length < len(file); length += 128 {
		if _, err := each(t, file[:length], passOver); err == nil {
			t.Errorf("the first %d of %d bytes pass for the whole", length, len(file))
		}
	}
	for name, bad := range map[string][]byte{
		"joined": slices.Concat(file, file),
		"failed": slices.Concat(file[:len(file)-len(endBlocks)], []byte(failureMark)),
		"other":  bytes.Replace(file, []byte(`"folder":"wal"`), []byte(`"folder":"log"`), 1),
	} {
		if _, err := each(t, bad, passOver); err == nil {
			t.Errorf("%s: it passes", name)
		}
	}
	if _, err := each(t, slices.Concat(file, make([]byte, 10<<10)), passOver); err != nil {
		t.Errorf("with a tape's padding: %v", err)
	}
}

func FuzzSplitterEnds(f *testing.F) {
	f.Add(several(f))
	f.Fuzz(func(t *testing.T, file []byte) {
		var total int64
		_, _ = each(t, file, func(claim Claim) error {
			n, err := io.Copy(io.Discard, io.LimitReader(claim, 1<<20))
			total += n - int64(len(endBlocks))
			return err
		})
		if bytes.HasPrefix(file, []byte("pax_global")) && total > int64(len(file)) {
			t.Errorf("%d bytes came out of %d", total, len(file))
		}
	})
}
