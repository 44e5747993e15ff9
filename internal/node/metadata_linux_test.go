package node

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

// volumeAt returns the request of a volume's helpers.
func volumeAt(base, dir, pv string) wire.Request {
	return wire.Request{Base: base, Path: base + "/" + dir, Owner: pv, Metadata: &wire.Metadata{
		PV: pv, Claim: wire.ClaimMetadata{Namespace: "ns", Name: "db"}, Size: "1Gi",
	}}
}

func cloneAt(base, dir, pv string) wire.Request {
	request := volumeAt(base, dir, pv)
	request.Source, request.RequireEmpty, request.Metadata.UnfinishedCopy = "source", true, true
	return request
}

func fileOf(dir, pv string) string { return wire.MetadataDir + "/" + dir + "/" + pv + ".json" }

// try runs a step, or `volume create` or `volume delete` as a script would.
func try(t *testing.T, verb wire.Verb, request wire.Request) error {
	t.Helper()
	flags := []string{"--source-root", request.Base}
	if verb == "create" || verb == "delete" {
		t.Setenv(wire.EnvBase, request.Base)
		flags = []string{"-p", request.Path}
	}
	_, err := runStep(t, verb, request, flags...)
	return err
}

func do(t *testing.T, request wire.Request, verbs ...wire.Verb) {
	t.Helper()
	for _, verb := range verbs {
		tt.Must(t, try(t, verb, request))
	}
}

func readMetadata(t *testing.T, file string) (m wire.Metadata) {
	t.Helper()
	content, err := os.ReadFile(file)
	tt.Must(t, err)
	tt.Must(t, json.Unmarshal(content, &m))
	return m
}

func TestMetadataFollowsItsDirectoryAndGoesWithIt(t *testing.T) {
	base := t.TempDir()
	v := volumeAt(base, "ns/db", "one")
	do(t, v, "create", "create")
	tt.Want(t, base, "ns/db/", fileOf("ns/db", "one"))

	v.Metadata, v.Target = nil, base+"/.archive/db"
	do(t, v, wire.Move, wire.Move)
	tt.Want(t, base, ".archive/db/", fileOf(".archive/db", "one"))
	if m := readMetadata(t, base+"/"+fileOf(".archive/db", "one")); m.Version != 1 || m.Directory != ".archive/db" || m.Size != "1Gi" {
		t.Errorf("the archive's file holds %+v", m)
	}

	v.Path = v.Target
	do(t, v, "delete", "delete")
	tt.Want(t, base)
}

func TestALateHelperLeavesALaterVolumeAlone(t *testing.T) {
	for _, verb := range []wire.Verb{"delete", wire.Remove, wire.Check, wire.Move, wire.Rollback} {
		for _, later := range []string{"ns/db", "ns/db/inner", "ns"} {
			for _, wiped := range []bool{true, false} {
				t.Run(fmt.Sprint(verb, " ", later, " ", wiped), func(t *testing.T) {
					base := t.TempDir()
					old := volumeAt(base, "ns/db", "old")
					if do(t, old, "create"); wiped {
						do(t, old, "delete")
					}
					do(t, volumeAt(base, later, "new"), "create")
					tt.Add(t, base, "ns/db/inner/data")

					old.Target, old.OwnCopy, old.Metadata = base+"/.archive/db", true, nil
					if err := try(t, verb, old); verb != wire.Rollback {
						tt.WantError(t, err, wire.OtherVolume, `"new"`)
					}
					tt.Want(t, base, "ns/db/inner/data", fileOf(later, "new"))
				})
			}
		}
	}
}

func TestAVolumeWipesWhatItTookOverOrHasNoFileFor(t *testing.T) {
	base := tt.New(t, "plain/data")
	do(t, volumeAt(base, "plain", "older"), "delete")
	do(t, volumeAt(base, "ns/db", "retained"), "create")
	do(t, volumeAt(base, "ns/db", "new"), "create", "delete")
	tt.Want(t, base)

	do(t, volumeAt(base, "common", "first"), "create")
	do(t, volumeAt(base, "common", "second"), "create", wire.Disown)
	do(t, volumeAt(base, "common", "first"), "delete")
	tt.Want(t, base)
}

func TestADamagedFileStillSaysWhoseDirectoryItIs(t *testing.T) {
	base := tt.New(t, "v/data", fileOf("v", "one"), wire.MetadataDir+"/v/one.X.tmp")
	tt.WantError(t, try(t, "delete", volumeAt(base, "v", "two")), wire.OtherVolume)
	tt.WantError(t, try(t, "create", volumeAt(base, "v", "one")), "read the metadata file")
	do(t, volumeAt(base, "v", "one"), "delete")
	tt.Want(t, base)
}

func TestAScriptsOtherDirectoryGetsNoMetadata(t *testing.T) {
	base := t.TempDir()
	t.Setenv(wire.EnvBase, base)
	_, err := runStep(t, "create", volumeAt(base, "v", "one"), "-p", base+"/logs")
	tt.Must(t, err)
	tt.Want(t, base, "logs/")
}

func TestALateCreateOnASharedFilesystemIsRefused(t *testing.T) {
	base := t.TempDir()
	late, live := volumeAt(base, "v", "late"), volumeAt(base, "v", "live")
	late.Shared, live.Metadata.Claim.Created = true, time.Now()
	do(t, live, "create")
	tt.WantError(t, try(t, "create", late), "a later claim")
	tt.Want(t, base, "v/", fileOf("v", "live"))
}

func TestAnUnfinishedCopyStartsOverAndIsNotInherited(t *testing.T) {
	interrupted := func(dir string) string {
		base := tt.New(t, "source/data")
		do(t, cloneAt(base, dir, "clone"), wire.Prepare, "create")
		tt.Add(t, base, dir+"/part")
		return base
	}
	for _, pv := range []string{"clone", "another-clone"} {
		base := interrupted("ns/db")
		do(t, cloneAt(base, "ns/db", pv), wire.Prepare, "create", wire.Copy)
		tt.Want(t, base, "source/data", "ns/db/data", fileOf("ns/db", pv))
	}
	for _, dir := range []string{"ns/db", "ns/db/inner", "ns"} {
		base := interrupted(dir)
		do(t, volumeAt(base, "ns/db", "plain"), "create")
		tt.Want(t, base, "source/data", "ns/db/", fileOf("ns/db", "plain"))
	}

	base := interrupted("ns/db")
	takeover := volumeAt(base, "ns/db", "plain")
	takeover.InUse = true
	do(t, takeover, "create")
	tt.Want(t, base, "source/data", "ns/db/part", fileOf("ns/db", "plain"))
}

func TestAFinishedCopyIsNeverEmptiedUnlessItNeverHadAPV(t *testing.T) {
	base := tt.New(t, "source/data")
	clone := cloneAt(base, "v", "clone")
	do(t, clone, wire.Prepare, "create", wire.Copy)
	tt.Add(t, base, "v/written")
	clone.OwnCopy = true
	do(t, clone, wire.Prepare, "create", wire.Copy)
	tt.Want(t, base, "source/data", "v/data", "v/written", fileOf("v", "clone"))
	do(t, clone, wire.Rollback)
	tt.Want(t, base, "source/data", "v/data", "v/written")

	clone = cloneAt(base, "w", "refused")
	clone.OwnCopy, clone.Use = true, wire.NeverBound
	do(t, clone, "create", wire.Copy, wire.Rollback)
	tt.Want(t, base, "source/data", "v/data", "v/written")
}

func TestRollbackLeavesTheMetadataOfDataThatMayBeItsVolumes(t *testing.T) {
	base := t.TempDir()
	for _, dir := range []string{"used", "empty"} {
		v := volumeAt(base, dir, dir)
		v.Use = wire.MaybeUsed
		do(t, v, "create")
		tt.Add(t, base, "used/data")
		do(t, v, wire.Rollback)
	}
	tt.Want(t, base, "used/data", fileOf("used", "used"))
}

func TestAnOrphanIsRemovedOnlyAsItWasListed(t *testing.T) {
	host := t.TempDir()
	base := host + "/base"
	const name = "caf\xe9"
	do(t, volumeAt(base, name+"/lost", "lost"), "create")
	tt.Add(t, base, "caf\xe8/other")
	list := func() wire.Request {
		out, err := runStep(t, wire.Scan, wire.Request{Bases: []wire.Base{{Path: "/base", Only: []string{name}}}}, "--host-root", host)
		tt.Must(t, err)
		var report wire.Report
		tt.Must(t, json.Unmarshal([]byte(strings.TrimPrefix(out, wire.ReportPrefix)), &report))
		found := report.Bases[0].Found[0]
		return wire.Request{Base: base, Path: base + "/" + found.Dir, Orphan: true, SeenOwners: found.Owners}
	}
	listed := list()
	do(t, volumeAt(base, name+"/new", "new"), "create")
	tt.WantError(t, try(t, wire.Remove, listed), wire.OtherVolume)
	do(t, list(), wire.Remove)
	if entries, _ := os.ReadDir(base); len(entries) != 1 || entries[0].Name() != "caf\xe8" {
		t.Errorf("the base holds %q", entries)
	}
}

// fill uses up a small disk's bytes and inodes.
func fill(t *testing.T, dir string) {
	t.Helper()
	if err := os.WriteFile(dir+"/bytes", make([]byte, 2<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	for i := 0; ; i++ {
		if err := os.WriteFile(fmt.Sprint(dir, "/inode-", i), nil, 0o600); err != nil {
			return
		}
	}
}

func TestDeletingWorksOnAFullDisk(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		base := t.TempDir()
		tt.Disk(t, base, "1m,nr_inodes=64")
		wiped, archived, sharer := volumeAt(base, "wiped", "wiped"), volumeAt(base, "archived", "archived"), volumeAt(base, "wiped", "sharer")
		for _, v := range []wire.Request{wiped, archived, sharer} {
			do(t, v, "create")
		}
		tt.Add(t, base, ".archive/earlier/")
		fill(t, base+"/wiped")
		tt.WantError(t, try(t, "create", volumeAt(base, "new", "new")), "no space left", "free some space")

		archived.Metadata, archived.Target = nil, base+"/.archive/v"
		do(t, archived, wire.Move)
		fill(t, base+"/wiped")
		do(t, sharer, wire.Disown)
		fill(t, base+"/wiped")
		do(t, wiped, "delete")
		tt.Want(t, base, ".archive/earlier/", ".archive/v/")
	})
}

func TestACopyThatCannotFitLeavesItsSpaceFree(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		for want, makeSource := range map[string]func(dir string){
			"the copy needs 600 KiB": func(dir string) { tt.Must(t, os.WriteFile(dir+"/big", make([]byte, 600<<10), 0o600)) },
			"inodes": func(dir string) {
				for i := range 40 {
					tt.Add(t, dir, fmt.Sprint(i, "/"))
				}
			},
			// This one fails only when it is under way.
			"mount point": func(dir string) {
				tt.Add(t, dir, "first")
				tt.Disk(t, dir+"/mounted", "1m")
			},
		} {
			base := t.TempDir()
			tt.Disk(t, base, "1m,nr_inodes=64")
			tt.Add(t, base, "source/")
			makeSource(base + "/source")
			clone := cloneAt(base, "v", "clone")
			do(t, clone, "create")
			tt.WantError(t, try(t, wire.Copy, clone), want)
			tt.Want(t, base+"/v")
		}
	})
}

func TestARemovalOrAMoveOfNothingSaysSo(t *testing.T) {
	base := tt.New(t, "there/")
	for _, verb := range []wire.Verb{wire.Move, wire.Remove} {
		for dir, want := range map[string]string{"there": "", "absent": wire.NothingFound} {
			tt.Add(t, base, "there/")
			message := t.TempDir() + "/message"
			_, err := runStep(t, verb, wire.Request{Base: base, Path: base + "/" + dir, Target: base + "/.archive/" + dir, MissingOK: true}, "--message-file", message)
			if got, _ := os.ReadFile(message); err != nil || string(got) != want {
				t.Errorf("%s of %s says %q: %v", verb, dir, got, err)
			}
		}
	}
}

func TestAnUnfinishedCopyThatSomeoneChangedLaterIsNotDiscarded(t *testing.T) {
	base := tt.New(t, "source/data")
	do(t, cloneAt(base, "v", "clone"), wire.Prepare, "create")
	died := time.Now().Add(-time.Hour)
	tt.Must(t, os.Chtimes(base+"/"+fileOf("v", "clone"), died, died))
	tt.Add(t, base, "v/backup")
	tt.WantError(t, try(t, "create", volumeAt(base, "v", "plain")), "was changed later", fileOf("v", "clone"))
	tt.Want(t, base, "source/data", "v/backup", fileOf("v", "clone"))

	// A copy that runs shows that the changes are its own.
	tt.Add(t, base, "source/big")
	clone := cloneAt(base, "v", "clone")
	clone.Subpaths = []string{"big/x"}
	tt.WantError(t, try(t, wire.Copy, clone), "not a directory")
	tt.Add(t, base, "v/part")
	do(t, volumeAt(base, "v", "plain"), "create")
	tt.Want(t, base+"/v")
}

func TestFilesThatEarlierVolumesLeftDoNotKeepALaterOnesData(t *testing.T) {
	base := t.TempDir()
	earlier := volumeAt(base, "v", "earlier")
	earlier.Metadata.Claim.Created = time.Now()
	do(t, earlier, "create")
	fileless := wire.Request{Base: base, Path: earlier.Path, Owner: "fileless", OwnerSince: time.Now().Add(-time.Hour)}
	tt.WantError(t, try(t, "delete", fileless), wire.OtherVolume)
	fileless.OwnerSince = time.Now().Add(time.Hour)
	do(t, fileless, "delete")
	tt.Want(t, base)

	tt.Add(t, base, fileOf("v/data", "removed-by-hand"))
	do(t, volumeAt(base, "v", "outer"), "create")
	tt.Add(t, base, "v/data/file")
	do(t, volumeAt(base, "v", "outer"), "delete")
	tt.Want(t, base)
}

func TestAHelperThatMayNotWriteToTheBaseGoesWithoutAFile(t *testing.T) {
	tt.Unprivileged(t, func(t *testing.T) {
		base := tt.New(t, "tenant/other/")
		tt.Must(t, os.Chmod(base, 0o555))
		defer func() { tt.Must(t, os.Chmod(base, 0o755)) }()
		v := volumeAt(base, "tenant/db", "one")
		do(t, v, wire.Prepare, "create")
		tt.Want(t, base, "tenant/other/", "tenant/db/")
		do(t, v, "delete")
		tt.Want(t, base, "tenant/other/")
	})
}

func TestMetadataFoldersOfAStickyBaseAreNotSticky(t *testing.T) {
	base := tt.New(t, "other/")
	tt.Must(t, unix.Chmod(base, 0o1777))
	do(t, volumeAt(base, "v", "one"), "create")
	tt.WantMode(t, base+"/"+wire.MetadataDir+"/v", 0o777)
}
