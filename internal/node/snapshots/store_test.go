//go:build linux

package snapshots

import (
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding/unicode"

	"local-path-provisioner/internal/api/wire"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

// stored returns a base with the snapshot "id", as an earlier helper has left it, and the path of its metadata file.
func stored(t *testing.T) (base, file string) {
	t.Helper()
	base = tt.New(t, "a/data", wire.SnapshotStore+"/id/tree/data")
	file = wire.SnapshotFolder(base, "id") + "/" + metadataFile
	tt.Must(t, os.WriteFile(file, []byte(storedMetadata), 0o600))
	return base, file
}

const storedMetadata = `{
  "version": 1,
  "id": "as it was before the folder was renamed",
  "name": "before",
  "volume": {"pv": "a"},
  "takenAt": "2026-01-02T03:04:05.000000006Z",
  "consistency": "paused",
  "ofALaterRelease": true
}
`

func isMissing(err error) bool {
	refusal, _ := errors.AsType[wire.RefusalError](err)
	return refusal.Kind == wire.Missing
}

func TestMetadataIsReadAsAnyEditorSavesIt(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(storedMetadata)
	tt.Must(t, err)
	for name, text := range map[string]string{
		"as written": storedMetadata, "BOM": "\ufeff" + storedMetadata, "CRLF": strings.ReplaceAll(storedMetadata, "\n", "\r\n"), "UTF-16": utf16,
	} {
		t.Run(name, func(t *testing.T) {
			base, file := stored(t)
			tt.Must(t, os.WriteFile(file, []byte(text), 0o600))
			m := list(t, base)[0]
			if m.Damage != "" || m.ID != "id" || m.Name != "before" || m.Volume.PV != "a" || m.TakenAt.Nanosecond() != 6 || m.Consistency != wire.Paused {
				t.Errorf("it is listed as %+v", m)
			}
		})
	}
}

func TestADamagedSnapshotIsListedIsNotReadAndCanBeRemoved(t *testing.T) {
	write := func(text string) func(string) error {
		return func(file string) error { return os.WriteFile(file, []byte(text), 0o600) }
	}
	for name, c := range map[string]struct {
		damage func(file string) error
		says   string
	}{
		"half removed":    {os.Remove, "no such file"},
		"empty":           {write(""), "EOF"},
		"cut short":       {write(storedMetadata[:90]), "EOF"},
		"a later version": {write(`{"version": 2, "name": "before"}`), "version 2"},
		"too long":        {write(strings.Repeat(" ", maxMetadataBytes) + storedMetadata), "EOF"},
		"a FIFO":          {func(file string) error { return errors.Join(os.Remove(file), unix.Mkfifo(file, 0o600)) }, "EOF"},
		"a symlink":       {func(file string) error { return errors.Join(os.Rename(file, file+"~"), os.Symlink(file+"~", file)) }, "symbolic"},
		"no tree": {func(file string) error {
			return os.RemoveAll(strings.TrimSuffix(file, metadataFile) + wire.SnapshotTree)
		}, "is gone"},
	} {
		t.Run(name, func(t *testing.T) {
			base, file := stored(t)
			tt.Must(t, c.damage(file))
			if found := list(t, base); len(found) != 1 || found[0].ID != "id" || found[0].Name != "" || !strings.Contains(found[0].Damage, c.says) {
				t.Errorf("it is listed as %+v", found)
			}
			if _, err := Open(base, "id"); err == nil || isMissing(err) != (name == "half removed") {
				t.Errorf("opening it gives %v", err)
			}
			if found, err := Remove(base, "id"); !found || err != nil {
				t.Errorf("removing it gives %t, %v", found, err)
			}
			tt.Want(t, base, "a/data")
		})
	}
}

func TestASnapshotWithDamagedMetadataIsNotReplaced(t *testing.T) {
	base, file := stored(t)
	tt.Must(t, os.Truncate(file, 10))
	source := sourceOf(base+"/a", "id")
	_, _, err := TakenBefore([]wire.SnapshotSource{source})
	tt.WantError(t, err, metadataFile)
	_, err = try(t, source)
	tt.WantError(t, err, "id")
	wantContent(t, treeOf(base, "id")+"/data", []byte(wire.SnapshotStore+"/id/tree/data"))
}

func TestASnapshotStaysUntilItsLastReaderHasEnded(t *testing.T) {
	base, _ := stored(t)
	one, errOne := Open(base, "id")
	two, errTwo := Open(base, "id")
	tt.Must(t, errors.Join(errOne, errTwo))
	for _, reader := range []*Snapshot{one, two} {
		_, err := Remove(base, "id")
		tt.WantError(t, err, "is reading it")
		tt.Want(t, wire.SnapshotFolder(base, "id"), metadataFile, "tree/data")
		reader.Close()
	}
	if found, err := Remove(base, "id"); !found || err != nil {
		t.Errorf("removing it gives %t, %v", found, err)
	}
	tt.Want(t, base, "a/data")
}

func TestARemovalThatFailsMidwayLeavesNothingThatCounts(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		base, _ := stored(t)
		tt.Add(t, treeOf(base, "id"), "mounted/")
		tt.Bind(t, base+"/a", treeOf(base, "id")+"/mounted")
		_, err := Remove(base, "id")
		tt.WantError(t, err, "is a mount point")
		if _, err := Open(base, "id"); !isMissing(err) {
			t.Errorf("opening it gives %v", err)
		}
		tt.Want(t, base+"/a", "data")
	})
}

func TestASnapshotThatIsNotThereIsMissingAndItsRemovalTakesNothingElse(t *testing.T) {
	withAnother, _ := stored(t)
	for base, stays := range map[string][]string{
		tt.New(t, "a/"):                         {"a/"},
		tt.New(t, "a/", wire.SnapshotStore+"/"): {"a/"},
		withAnother:                             {"a/data", wire.SnapshotStore + "/id/" + metadataFile, wire.SnapshotStore + "/id/tree/data"},
	} {
		if _, err := Open(base, "absent"); !isMissing(err) {
			t.Errorf("opening it gives %v", err)
		}
		if found, err := Remove(base, "absent"); found || err != nil {
			t.Errorf("removing it gives %t, %v", found, err)
		}
		tt.Want(t, base, stays...)
	}
}

func TestNoIDAndNoSymlinkLeadsOutOfTheStore(t *testing.T) {
	base, _ := stored(t)
	tt.Add(t, base, wire.SnapshotStore+"/link -> ../a")
	for _, id := range []string{"", ".", "..", "../a", "id/tree", "id/", "/id", "link"} {
		if _, err := Remove(base, id); err == nil {
			t.Errorf("%q was removed", id)
		}
		if _, err := Open(base, id); err == nil {
			t.Errorf("%q was opened", id)
		}
	}
	if found := list(t, base); len(found) != 1 || found[0].Damage != "" {
		t.Errorf("the store lists %+v", found)
	}
	tt.Want(t, base+"/a", "data")
}
