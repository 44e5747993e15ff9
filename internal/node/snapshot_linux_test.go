package node

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
	tt "local-path-provisioner/internal/node/fstree/treetest"
	"local-path-provisioner/internal/node/transfer"
)

// snapshotTree is the tree of the snapshot "id", from its base.
const snapshotTree = wire.SnapshotStore + "/id/" + wire.SnapshotTree

// answerOf runs a step, and returns the result that the controller reads.
func answerOf(t *testing.T, verb wire.Verb, request wire.Request) (wire.Result, error) {
	t.Helper()
	s := newStep()
	s.Request, s.out, s.messageFile, s.sourceRoot, s.hostRoot = request, io.Discard, t.TempDir()+"/message", request.Base, "/"
	s.TypedResult = true
	err := s.run(verb)
	message, _ := os.ReadFile(s.messageFile)
	return wire.ReadResult(string(verb), wire.Exit{Message: string(message)}), err
}

// snapshotRequest asks for the snapshot "id" of the volume v.
func snapshotRequest(base string) wire.Request {
	request := volumeAt(base, "v", "pv")
	metadata := wire.SnapshotMetadata{ID: "id", Name: "before", Volume: *request.Metadata}
	request.Snapshots = []wire.SnapshotSource{{Base: base, Path: request.Path, Proof: wire.Proof{PV: "pv", HasMetadata: true}, Metadata: metadata}}
	return request
}

// baseWithSnapshot returns a base whose snapshot "id" has the files "bulk" and "data". Its volume v has only "later" by now.
func baseWithSnapshot(t *testing.T, bulk int) string {
	t.Helper()
	base := tt.New(t, "v/later", snapshotTree+"/data")
	writeRandom(t, base+"/"+snapshotTree+"/bulk", bulk)
	tt.Must(t, os.WriteFile(wire.SnapshotFolder(base, "id")+"/snapshot.json", []byte(`{"version": 1, "name": "before"}`), 0o600))
	return base
}

// beginRemoval leaves the snapshot as a helper does that is killed while it removes that.
func beginRemoval(t *testing.T, base string) {
	t.Helper()
	tt.Must(t, errors.Join(os.Remove(wire.SnapshotFolder(base, "id")+"/snapshot.json"), os.Remove(base+"/"+snapshotTree+"/data")))
}

func wantSnapshotIn(t *testing.T, dir, base string) {
	t.Helper()
	tt.Want(t, dir, "bulk", "data")
	wantSameFile(t, dir+"/bulk", base+"/"+snapshotTree+"/bulk")
}

func reportOf(t *testing.T, verb wire.Verb, request wire.Request) wire.BaseReport {
	t.Helper()
	out, err := runStep(t, verb, request, "--host-root", "/")
	var report wire.Report
	tt.Must(t, errors.Join(err, json.Unmarshal([]byte(strings.TrimPrefix(out, wire.ReportPrefix)), &report)))
	return report.Bases[0]
}

func TestStepsOfASnapshotsLife(t *testing.T) {
	base := baseToExport(t, bulkBytes)
	tt.Add(t, base, wire.SnapshotDir+"/pv.killed/tree/half")
	first, err := answerOf(t, wire.TakeSnapshots, snapshotRequest(base))
	if err != nil || first.TakenAt.IsZero() || first.Consistency != wire.Unchanged {
		t.Fatalf("got %+v: %v", first, err)
	}
	wantSnapshotIn(t, base+"/v", base)

	do(t, volumeAt(base, "v", "pv"), wire.Remove, wire.Tidy)
	if again, err := answerOf(t, wire.TakeSnapshots, snapshotRequest(base)); !again.TakenAt.Equal(first.TakenAt) || again.Moment != first.Moment {
		t.Errorf("the first try gave %+v, and the second %+v: %v", first, again, err)
	}
	look := wire.Request{Bases: []wire.Base{{Path: base}}, SnapshotSearch: wire.SnapshotSearch{Measure: true}}
	listed := reportOf(t, wire.ListSnapshots, look)
	if len(listed.Snapshots) != 1 || listed.Snapshots[0].Name != "before" || listed.Snapshots[0].ExclusiveBytes < bulkBytes || listed.SnapshotBytes < bulkBytes {
		t.Errorf("the listing is %+v", listed)
	}
	if scanned := reportOf(t, wire.Scan, look); len(scanned.Found) > 0 || !scanned.HasSnapshots {
		t.Errorf("the scan is %+v", scanned)
	}

	tt.Add(t, base, wire.SnapshotDir+"/pv.killed/tree/half")
	for _, gone := range []bool{false, true} {
		if result, err := answerOf(t, wire.RemoveSnapshot, volumeAt(base, snapshotTree, "id")); err != nil || result.NothingFound != gone {
			t.Errorf("the removal gives %+v: %v", result, err)
		}
		tt.Want(t, base)
	}
}

func TestASearchFindsOneSnapshotAndAnswersInThePodsStatus(t *testing.T) {
	base := baseWithSnapshot(t, 1)
	tt.Add(t, base, wire.SnapshotStore+"/other/tree/")
	long := map[string]string{"note": strings.Repeat("n", wire.MaxMessageBytes)}
	text, err := json.Marshal(wire.SnapshotMetadata{Version: 1, Annotations: long, Volume: wire.Metadata{Claim: wire.ClaimMetadata{Labels: long, Annotations: long}}})
	tt.Must(t, errors.Join(err, os.WriteFile(wire.SnapshotFolder(base, "id")+"/snapshot.json", text, 0o600)))
	for id, want := range map[string]int{"id": 1, "absent": 0} {
		request := wire.Request{Path: base + "/" + snapshotTree, Bases: []wire.Base{{Path: base}}, SnapshotSearch: wire.SnapshotSearch{ID: id}}
		if result, err := answerOf(t, wire.ListSnapshots, request); result.Report == nil || len(result.Report.Bases[0].Snapshots) != want {
			t.Errorf("the search for %q gives %+v: %v", id, result.Report, err)
		}
	}
}

func TestAGroupWithAVolumeThatFailsItsProofGetsNoSnapshot(t *testing.T) {
	for name, c := range map[string]struct {
		dir      string
		standing wire.Standing
		want     wire.RefusalKind
	}{
		"missing":            {"absent", wire.Standing{}, wire.Missing},
		"a move's target":    {"wal", wire.Standing{Role: wire.Incoming, Move: "m"}, wire.Missing},
		"of a later epoch":   {"wal", wire.Standing{Role: wire.Current, Epoch: 1}, wire.Outdated},
		"a copy that's left": {"wal", wire.Standing{Role: wire.Retired}, wire.Outdated},
	} {
		t.Run(name, func(t *testing.T) {
			base := t.TempDir()
			copyAt(t, base, "v", wire.Standing{})
			copyAt(t, base, "wal", c.standing)
			request := snapshotRequest(base)
			second := request.Snapshots[0]
			second.Path, second.Metadata.ID, second.Metadata.Volume.Claim.Name = base+"/"+c.dir, "second", "log"
			request.Snapshots = append(request.Snapshots, second)
			result, _ := answerOf(t, wire.TakeSnapshots, request)
			if result.Refusal == nil || result.Refusal.Kind != c.want || !strings.Contains(result.Refusal.Message, "claim log") {
				t.Errorf("got %+v, with the refusal %+v", result, result.Refusal)
			}
			tt.Want(t, base, "v/data", "wal/data", fileOf("v", "pv"), fileOf("wal", "pv"))
		})
	}
}

func TestASnapshotForWhichThereIsNoSpaceSaysWhatToDo(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		base := t.TempDir()
		tt.Disk(t, base, "1m")
		copyAt(t, base, "v", wire.Standing{})
		writeRandom(t, base+"/v/bulk", 600<<10)
		tt.WantError(t, try(t, wire.TakeSnapshots, snapshotRequest(base)), "too little free space", "delete some snapshots")
		tt.Want(t, base, "v/bulk", "v/data", fileOf("v", "pv"))
	})
}

func TestNoStepForVolumesChangesASnapshotAndNoneForSnapshotsAVolume(t *testing.T) {
	base := baseWithSnapshot(t, 1)
	for _, dir := range []string{wire.SnapshotStore, wire.SnapshotStore + "/id", snapshotTree} {
		for _, verb := range []wire.Verb{wire.Prepare, wire.Subpaths, wire.Copy, wire.Receive, wire.Import, wire.Rollback, wire.Move, wire.Remove, wire.Record} {
			request := volumeAt(base, dir, "pv")
			request.Source, request.Target, request.OwnCopy, request.Subpaths = "v", base+"/.archive/v", true, []string{"sub"}
			tt.WantError(t, try(t, verb, request), "reserved for snapshots")
		}
	}
	for _, dir := range []string{"v", "v/tree", "v/" + snapshotTree, wire.SnapshotStore} {
		tt.WantError(t, try(t, wire.RemoveSnapshot, volumeAt(base, dir, "pv")), "is not in a snapshot")
	}
	tt.Want(t, base, "v/later", snapshotTree+"/bulk", snapshotTree+"/data", wire.SnapshotStore+"/id/snapshot.json")
}

// restoreAt returns the request that makes the volume "new" from the snapshot.
func restoreAt(base string) wire.Request {
	request := cloneAt(base, "new", "pv")
	request.Source = snapshotTree
	return request
}

// rollbackAt is restoreAt for the target of the rollback "m".
func rollbackAt(base string) wire.Request {
	request := restoreAt(base)
	request.Move, request.Metadata.Standing = "m", wire.Standing{Role: wire.Incoming, Move: "m"}
	return request
}

func TestACopyOfASnapshotSharesNoFileWithItAndIsMadeOnce(t *testing.T) {
	for name, requestAt := range map[string]func(string) wire.Request{"a claim": restoreAt, "a rollback": rollbackAt} {
		t.Run(name, func(t *testing.T) {
			base := baseWithSnapshot(t, bulkBytes)
			// The snapshot shares a file with another.
			tt.Must(t, os.Link(base+"/"+snapshotTree+"/bulk", base+"/elsewhere"))
			request := requestAt(base)
			do(t, request, wire.Prepare, wire.Create)
			if result, err := answerOf(t, wire.Copy, request); result.Consistency != wire.FromSnapshot {
				t.Fatalf("got %+v: %v", result, err)
			}
			wantSnapshotIn(t, base+"/new", base)
			if m := fileAt(t, base, "new"); m.UnfinishedCopy || m.Role != request.Metadata.Role || tt.Stat(t, base+"/new/bulk").Nlink != 1 {
				t.Errorf("the copy shares a file, or its metadata file has %+v", m)
			}

			tt.Add(t, base, "new/newest")
			do(t, volumeAt(base, snapshotTree, "id"), wire.RemoveSnapshot)
			do(t, request, wire.Copy)
			tt.Want(t, base+"/new", "bulk", "data", "newest")
		})
	}
}

func TestOnlyItsOwnRollbackFillsATargetAndOnlyUntilThatIsPromoted(t *testing.T) {
	base := baseWithSnapshot(t, 1)
	request, other := rollbackAt(base), rollbackAt(base)
	other.Move = "another"
	do(t, request, wire.Prepare, wire.Create)
	promotion := volumeAt(base, "new", "pv")
	promotion.Metadata.Standing, promotion.Promotion = wire.Standing{Role: wire.Current, Epoch: 1, Move: "m"}, &wire.Promotion{}
	if err := try(t, wire.Promote, promotion); refusalOf(err) != wire.Missing {
		t.Fatalf("the promotion of the empty target gives %v", err)
	}
	tt.WantError(t, try(t, wire.Copy, other), "another copy")

	earlier, err := fstree.Open(base + "/new")
	if err != nil || !earlier.TryLock() {
		t.Fatalf("the target cannot be locked: %v", err)
	}
	tt.WantError(t, try(t, wire.Copy, request), "an earlier helper")
	earlier.Close()
	tt.Want(t, base+"/new")

	do(t, request, wire.Copy)
	do(t, promotion, wire.Promote)
	tt.Add(t, base, "new/newest")
	if err := try(t, wire.Copy, request); refusalOf(err) != wire.Outdated {
		t.Errorf("a late helper gives %v", err)
	}
	tt.Want(t, base+"/new", "bulk", "data", "newest")
}

// fromSnapshot gives the sender a snapshot to read.
func (n *twoNodes) fromSnapshot() {
	n.Helper()
	n.from = baseWithSnapshot(n.T, beyondBuffers)
	n.source = volumeAt(n.from, snapshotTree, "id")
}

func TestASnapshotIsSentToAnotherNodeAndStaysMeanwhile(t *testing.T) {
	for name, prepare := range map[string]func(*testing.T) *twoNodes{"a claim": newClone, "a rollback": newMove} {
		t.Run(name, func(t *testing.T) {
			n := prepare(t)
			n.fromSnapshot()
			n.breakMidway(wire.Clone)
			n.wantNoPromotion(true)
			tt.Must(t, errors.Join(n.finishPausing(n.start(wire.Clone), func() bool {
				tt.WantError(t, try(t, wire.RemoveSnapshot, n.source), "is reading it")
				return true
			})))
			wantSnapshotIn(t, n.to+"/v", n.from)
			if m := n.targetFile(); m.UnfinishedCopy || m.Copy != wire.FromSnapshot || m.Role != n.target.Metadata.Role {
				t.Errorf("the target's file has %+v", m)
			}
			if n.target.Move != "" {
				tt.Must(t, n.promote(false))
			}
			do(t, n.source, wire.RemoveSnapshot)
		})
	}
}

func TestASnapshotWhoseRemovalHasBegunIsReadByNoStep(t *testing.T) {
	base := baseWithSnapshot(t, 1)
	beginRemoval(t, base)
	do(t, restoreAt(base), wire.Prepare, wire.Create)
	tree := volumeAt(base, snapshotTree, "id")
	tree.Transfer = &wire.Transfer{Kind: wire.Clone}
	tree.Stream = &wire.Stream{Group: []wire.Member{{Base: base, Path: tree.Path}}}
	for verb, request := range map[wire.Verb]wire.Request{wire.Copy: restoreAt(base), wire.Send: tree, wire.Export: tree, wire.ExportGroup: tree} {
		if err := try(t, verb, request); refusalOf(err) != wire.Missing {
			t.Errorf("%s gives %v", verb, err)
		}
	}
	tt.Want(t, base+"/new")
}

func TestAnExportOfASnapshotHasItsFilesOrThoseThatWerePicked(t *testing.T) {
	base := baseWithSnapshot(t, beyondBuffers)
	for name, c := range map[string]struct{ paths, want []string }{
		"all": {nil, []string{"bulk", "data"}},
		"one": {[]string{"bulk"}, []string{"bulk"}},
	} {
		t.Run(name, func(t *testing.T) {
			tree := volumeAt(base, snapshotTree, "id")
			conn, ended := startStream(t, wire.Export, tree, wire.Stream{RequireConsistent: true, Paths: c.paths})
			var archive bytes.Buffer
			in := wire.NewStreamReader(conn)
			_, err := io.CopyN(&archive, in, 1)
			tt.Must(t, err)
			tt.WantError(t, try(t, wire.RemoveSnapshot, tree), "is reading it")
			_, err = io.Copy(&archive, in)
			if err := errors.Join(err, <-ended); err != nil || in.Trailer.Consistency != wire.FromSnapshot {
				t.Fatalf("the export is %q: %v", in.Trailer.Consistency, err)
			}

			to, err := fstree.Open(t.TempDir())
			tt.Must(t, err)
			defer to.Close()
			_, err = transfer.ReadTar(&archive, to, 1<<30)
			tt.Must(t, err)
			tt.Want(t, to.Name(), c.want...)
			wantSameFile(t, to.Name()+"/bulk", tree.Path+"/bulk")
		})
	}
}

func TestAnExportOfPathsThatCannotBePickedSendsNothing(t *testing.T) {
	base := baseWithSnapshot(t, 1)
	for dir, want := range map[string]string{snapshotTree: `no "later" in the snapshot`, "v": "only from the snapshot"} {
		conn, ended := startStream(t, wire.Export, volumeAt(base, dir, "pv"), wire.Stream{Paths: []string{"later"}})
		if sent, err := io.Copy(io.Discard, wire.NewStreamReader(conn)); sent > 0 || !errors.Is(err, wire.ErrCutShort) {
			t.Errorf("the command reads %d bytes: %v", sent, err)
		}
		tt.WantError(t, <-ended, want)
	}
}

func TestTheSnapshotOfASubvolumeGivesASubvolume(t *testing.T) {
	const subvolumeInode = 256
	base := t.TempDir()
	if err := try(t, wire.Subvolume, volumeAt(base, "v", "pv")); err != nil {
		t.Skip(err)
	}
	tt.Add(t, base, "v/data")
	writeRandom(t, base+"/v/bulk", bulkBytes)
	take, restore := snapshotRequest(base), restoreAt(base)
	take.Snapshot, restore.Snapshot, restore.Subvolume = true, true, true
	do(t, take, wire.TakeSnapshots)
	do(t, volumeAt(base, "v", "pv"), wire.Remove)
	do(t, restore, wire.Prepare, wire.Subvolume, wire.Copy)
	wantSnapshotIn(t, base+"/new", base)
	if tt.Stat(t, base+"/"+snapshotTree).Ino != subvolumeInode || tt.Stat(t, base+"/new").Ino != subvolumeInode {
		t.Error("the snapshot or its copy is no subvolume")
	}
	do(t, volumeAt(base, snapshotTree, "id"), wire.RemoveSnapshot)
	tt.Want(t, base, "new/bulk", "new/data", fileOf("new", "pv"))
}
