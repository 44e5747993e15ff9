package node

import (
	"bytes"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

// archived makes the archive .archive/db of the volume "old", and returns the request that restores it as the volume "new".
func archived(t *testing.T, base string) wire.Request {
	t.Helper()
	old := volumeAt(base, "db", "old")
	do(t, old, "create")
	tt.Add(t, base, "db/data")
	old.Metadata, old.Target = nil, base+"/.archive/db"
	do(t, old, wire.Move)
	restore := volumeAt(base, ".archive/db", "new")
	restore.Owner, restore.Target = "", base+"/restored"
	return restore
}

func TestARestoredDirectoryIsNeverWithoutAMetadataFile(t *testing.T) {
	base := t.TempDir()
	restore, folder := archived(t, base), base+"/"+wire.MetadataDir+"/restored"
	tt.Must(t, os.Mkdir(folder, 0o700))
	watch, err := unix.InotifyInit1(unix.IN_NONBLOCK)
	tt.Must(t, err)
	defer unix.Close(watch)
	for _, dir := range []string{base, folder} {
		_, err := unix.InotifyAddWatch(watch, dir, unix.IN_MOVED_TO)
		tt.Must(t, err)
	}

	do(t, restore, wire.Move, wire.Move)

	tt.Want(t, base, "restored/data", fileOf("restored", "new"))
	arrivals := make([]byte, 4096)
	_, err = unix.Read(watch, arrivals)
	tt.Must(t, err)
	if file, dir := bytes.Index(arrivals, []byte("new.json")), bytes.Index(arrivals, []byte("restored")); file < 0 || file > dir {
		t.Errorf("the directory arrived before its file: %q", bytes.TrimRight(arrivals, "\x00"))
	}
}

func TestRestoringAgainRemovesTheFileOfAnArchiveThatHasMoved(t *testing.T) {
	base := t.TempDir()
	do(t, archived(t, base), wire.Move)
	first, err := os.ReadFile(base + "/" + fileOf("restored", "new"))
	tt.Must(t, err)
	orphan := volumeAt(base, "restored", "new")

	// As if the first try was killed after its rename.
	tt.Add(t, base, fileOf(".archive/db", "old"))
	do(t, orphan, wire.Adopt)
	tt.Want(t, base, "restored/data", fileOf("restored", "new"))

	// Another archive has the name by now.
	tt.Must(t, os.WriteFile(base+"/"+fileOf("restored", "new"), first, 0o600))
	archived(t, base)
	do(t, orphan, wire.Adopt)
	tt.Want(t, base, "restored/data", fileOf("restored", "new"), ".archive/db/data", fileOf(".archive/db", "old"))
}

func TestARefusedRestoreLeavesNoMetadataFile(t *testing.T) {
	base := t.TempDir()
	restore := archived(t, base)
	restore.Orphan, restore.SeenOwners = true, "someone else"
	tt.WantError(t, try(t, wire.Move, restore), wire.OtherVolume)
	tt.Want(t, base, ".archive/db/data", fileOf(".archive/db", "old"))

	restore.Orphan = false
	tt.Add(t, base, "restored/other")
	tt.WantError(t, try(t, wire.Move, restore), "exists already")
	tt.Want(t, base, ".archive/db/data", fileOf(".archive/db", "old"), "restored/other")
}

func TestAFullDiskDoesNotStopARestore(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		base := t.TempDir()
		tt.Disk(t, base, "1m,nr_inodes=64")
		restore := archived(t, base)
		tt.Add(t, base, "filler/")
		fill(t, base+"/filler")
		do(t, restore, wire.Move)
		tt.Must(t, os.RemoveAll(base+"/filler"))
		tt.Want(t, base, "restored/data")
	})
}
