package node

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

// copyAt makes a copy of the volume pv with one file, and returns a request that knows nothing of its standing.
func copyAt(t *testing.T, base, dir string, standing wire.Standing) wire.Request {
	t.Helper()
	request := volumeAt(base, dir, "pv")
	request.Metadata.Standing = standing
	tt.Add(t, base, dir+"/data")
	do(t, request, wire.Adopt)
	return volumeAt(base, dir, "pv")
}

func fileAt(t *testing.T, base, dir string) (m wire.Metadata) {
	t.Helper()
	content, err := os.ReadFile(base + "/" + fileOf(dir, "pv"))
	tt.Must(t, err)
	tt.Must(t, json.Unmarshal(content, &m))
	return m
}

func refusalOf(err error) wire.RefusalKind {
	refusal, _ := errors.AsType[wire.RefusalError](err)
	return refusal.Kind
}

func TestNoStepChangesACopyOfALaterEpoch(t *testing.T) {
	for _, verb := range []wire.Verb{wire.Delete, wire.Remove, wire.Check, wire.Move, wire.Disown, wire.Receive, wire.Prepare, wire.Record, wire.Promote, wire.Rollback} {
		t.Run(string(verb), func(t *testing.T) {
			base, promoted := t.TempDir(), wire.Standing{Role: wire.Current, Epoch: 2, Move: "later"}
			request := copyAt(t, base, "v", promoted)
			request.Epoch, request.Spare, request.Move, request.OwnCopy, request.Use = 1, true, "earlier", true, wire.NeverBound
			request.Target, request.Transfer, request.Promotion = base+"/.archive/v", &wire.Transfer{Kind: wire.PreCopy}, &wire.Promotion{Chosen: true}
			request.Metadata.Standing = wire.Standing{Role: wire.Incoming, Epoch: 1, Move: "earlier"}
			if verb == wire.Move {
				request.Metadata = nil
			}
			// A rollback succeeds when it keeps data.
			if err := try(t, verb, request); refusalOf(err) != wire.Outdated && verb != wire.Rollback {
				t.Errorf("got %v", err)
			}
			tt.Want(t, base, "v/data", fileOf("v", "pv"))
			if got := fileAt(t, base, "v").Standing; got != promoted {
				t.Errorf("the file now has %+v", got)
			}
		})
	}
}

func TestASourceMustProveThatItIsTheVolume(t *testing.T) {
	longAgo, later := time.Now().Add(-time.Hour), time.Now().Add(time.Hour).Unix()
	directory := func(mode os.FileMode) func(*testing.T, string) {
		return func(t *testing.T, base string) {
			tt.Add(t, base, "v/")
			tt.Must(t, os.Chmod(base+"/v", mode))
		}
	}
	having := func(standing wire.Standing) func(*testing.T, string) {
		return func(t *testing.T, base string) { copyAt(t, base, "v", standing) }
	}
	for name, c := range map[string]struct {
		disk  func(t *testing.T, base string)
		proof wire.Proof
		want  wire.RefusalKind
	}{
		"its own":                 {having(wire.Standing{}), wire.Proof{HasMetadata: true}, ""},
		"its own, moved":          {having(wire.Standing{Role: wire.Current, Epoch: 2}), wire.Proof{HasMetadata: true, Epoch: 2}, ""},
		"empty, without a file":   {directory(0o755), wire.Proof{Since: later}, ""},
		"copied to a new disk":    {directory(0o777), wire.Proof{Since: longAgo.Unix()}, ""},
		"its file never written":  {directory(0o777), wire.Proof{HasMetadata: true, Since: later}, ""},
		"absent":                  {func(*testing.T, string) {}, wire.Proof{}, wire.Missing},
		"the kubelet's":           {directory(0o755), wire.Proof{Since: longAgo.Unix()}, wire.Missing},
		"the kubelet's, used":     {directory(0o700), wire.Proof{HasMetadata: true, Since: longAgo.Unix()}, wire.Missing},
		"moved, without its file": {directory(0o777), wire.Proof{Epoch: 1, Since: later}, wire.Missing},
		"an older copy":           {having(wire.Standing{Role: wire.Current, Epoch: 1}), wire.Proof{Epoch: 2}, wire.Missing},
		"an incoming copy":        {having(wire.Standing{Role: wire.Incoming}), wire.Proof{}, wire.Missing},
		"retired":                 {having(wire.Standing{Role: wire.Retired}), wire.Proof{}, wire.Outdated},
		"promoted again":          {having(wire.Standing{Role: wire.Current, Epoch: 2}), wire.Proof{}, wire.Outdated},
		"the kubelet's, below an old file": {func(t *testing.T, base string) {
			copyAt(t, base, "v", wire.Standing{})
			tt.Must(t, errors.Join(os.Chmod(base+"/v", 0o755), os.Chtimes(base+"/"+fileOf("v", "pv"), longAgo, longAgo)))
		}, wire.Proof{HasMetadata: true, Since: longAgo.Unix()}, wire.Missing},
	} {
		t.Run(name, func(t *testing.T) {
			if strings.HasPrefix(name, "the kubelet's") {
				tt.NeedRoot(t)
			}
			base := t.TempDir()
			c.disk(t, base)
			c.proof.PV = "pv"
			clone := cloneAt(base, "clone", "other")
			clone.Source, clone.SourceProof = "v", &c.proof
			do(t, clone, wire.Prepare, wire.Create)
			if err := try(t, wire.Copy, clone); refusalOf(err) != c.want || c.want == "" && err != nil {
				t.Errorf("a clone gives %v, want %q", err, c.want)
			}
			for _, verb := range []wire.Verb{wire.Send, wire.Export, wire.Record} {
				request := volumeAt(base, "v", "pv")
				request.Proof, request.Transfer = &c.proof, &wire.Transfer{Kind: wire.PreCopy}
				// Once they have their proof, these wait for a connection.
				if c.want != "" && refusalOf(try(t, verb, request)) != c.want {
					t.Errorf("%s is not refused as %s", verb, c.want)
				}
			}
		})
	}
}

func TestOnlyAWholeLastPassOrAChosenCopyIsPromoted(t *testing.T) {
	read := time.Unix(1000, 0).UTC()
	for name, c := range map[string]struct {
		has                         wire.Standing
		unfinished, chosen, refused bool
	}{
		"the last pass":        {has: wire.Standing{Role: wire.Incoming, Move: "m", ReadAt: read}},
		"a pre-copy":           {has: wire.Standing{Role: wire.Incoming, Move: "m", ReadAt: read}, unfinished: true, refused: true},
		"another move's":       {has: wire.Standing{Role: wire.Incoming, Move: "other", ReadAt: read}, refused: true},
		"a chosen pre-copy":    {has: wire.Standing{Role: wire.Incoming, Move: "other", ReadAt: read}, unfinished: true, chosen: true},
		"a chosen retired one": {has: wire.Standing{Role: wire.Retired}, chosen: true},
		"a chosen part":        {has: wire.Standing{Role: wire.Incoming}, unfinished: true, chosen: true, refused: true},
		"retired since":        {has: wire.Standing{Role: wire.Retired, Epoch: 1, Move: "m"}, chosen: true, refused: true},
	} {
		t.Run(name, func(t *testing.T) {
			base := tt.New(t, "v/data")
			was := volumeAt(base, "v", "pv")
			was.Metadata.Standing, was.Metadata.UnfinishedCopy = c.has, c.unfinished
			do(t, was, wire.Adopt)
			request := volumeAt(base, "v", "pv")
			request.Metadata.Standing, request.Promotion = wire.Standing{Role: wire.Current, Epoch: 1, Move: "m"}, &wire.Promotion{Chosen: c.chosen}
			for range 2 {
				err := try(t, wire.Promote, request)
				now := fileAt(t, base, "v")
				if promoted := now.Role == wire.Current && now.Epoch == 1 && !now.UnfinishedCopy; promoted == c.refused || (err != nil) != c.refused {
					t.Errorf("got %v, and the file has %+v", err, now)
				}
			}
		})
	}
}

func retire(t *testing.T, base string) {
	t.Helper()
	do(t, wire.Request{Base: base, Path: base + "/v", Target: base + "/.archive/v", Owner: "pv", Spare: true}, wire.Move, wire.Move)
}

func TestARetiredCopyIsArchivedAndCanBePromotedAgain(t *testing.T) {
	base := t.TempDir()
	request := copyAt(t, base, "v", wire.Standing{})
	if retire(t, base); fileAt(t, base, ".archive/v").Role != wire.Retired {
		t.Error("the archive is not marked as retired")
	}
	request.Metadata.Standing, request.Promotion = wire.Standing{Role: wire.Current, Epoch: 2, Move: "m"}, &wire.Promotion{Chosen: true, From: base + "/.archive/v"}
	do(t, request, wire.Promote, wire.Promote)
	tt.Want(t, base, "v/data", fileOf("v", "pv"))
	if got := fileAt(t, base, "v"); got.Role != wire.Current || got.Epoch != 2 {
		t.Errorf("the file has %+v", got)
	}
}

func TestACopyThatCannotBeArchivedIsRetiredInPlace(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		full, mounted := t.TempDir(), tt.New(t, "v/")
		tt.Must(t, unix.Mount("tmpfs", full, "tmpfs", 0, "size=1m,nr_inodes=6"))
		t.Cleanup(func() { _ = unix.Unmount(full, unix.MNT_DETACH) })
		tt.Disk(t, mounted+"/v", "1m")
		for _, base := range []string{full, mounted} {
			request := copyAt(t, base, "v", wire.Standing{})
			if retire(t, base); fileAt(t, base, "v").Role != wire.Retired {
				t.Errorf("the copy in %s is not marked as retired", base)
			}
			tt.Want(t, base, "v/data", fileOf("v", "pv"))
			request.Metadata.PV = "successor"
			tt.WantError(t, try(t, wire.Prepare, request), "may be all that is left")
		}
	})
}

func TestAnUnmountedDatasetIsNotItsVolume(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		base := tt.New(t, "v/")
		tt.Must(t, unix.Mount("tmpfs", base+"/v", "tmpfs", 0, "size=1m"))
		request := volumeAt(base, "v", "pv")
		do(t, request, wire.Record)
		request.Proof = &wire.Proof{PV: "pv", HasMetadata: true}
		do(t, request, wire.Record)
		tt.Must(t, unix.Unmount(base+"/v", 0))
		tt.WantError(t, try(t, wire.Record, request), "nothing is mounted there")
	})
}

func TestVerifyListsEveryCopyOfAVolume(t *testing.T) {
	root := tt.New(t, "base/pv_ns_db/data", "base/.archive/pv-moved-x_ns_db/data", "base/another/data")
	copyAt(t, root+"/base", "ns/db", wire.Standing{Role: wire.Current, Epoch: 1})
	out, err := runStep(t, wire.Verify, wire.Request{Search: &wire.Search{PV: "pv", Prefixes: []string{"pv_", "pv-moved-"}}, Bases: []wire.Base{
		{Path: "/base", Volumes: []wire.Volume{{Dir: "ns/db", Proof: &wire.Proof{PV: "pv"}}}},
	}}, "--host-root", root)
	tt.Must(t, err)
	var report wire.Report
	tt.Must(t, json.Unmarshal([]byte(strings.TrimPrefix(out, wire.ReportPrefix)), &report))
	var got []string
	for _, c := range report.Bases[0].Copies {
		got = append(got, c.Dir+" "+string(c.Role))
	}
	if want := "ns/db current,pv_ns_db current,.archive/pv-moved-x_ns_db current"; strings.Join(got, ",") != want || report.Bases[0].Refusals["ns/db"].Kind != wire.Outdated {
		t.Errorf("got %q and %+v, want %q", got, report.Bases[0].Refusals, want)
	}
}
