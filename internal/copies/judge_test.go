package copies

import (
	"strings"
	"testing"
	"time"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
)

func on(node, dir string, role wire.Role, epoch int64, move string) Copy {
	return Copy{
		Node: node, Base: kubetest.Base, Path: kubetest.Base + "/" + dir,
		FoundCopy: wire.FoundCopy{Dir: dir, PV: "pvc-db", Standing: wire.Standing{Role: role, Epoch: epoch, Move: move}},
	}
}

func TestJudge(t *testing.T) {
	v := kubetest.Volume("db", "a", "db")
	v.Epoch = 1
	own, missing := on("a", "db", wire.Current, 1, "m"), wire.Refuse(wire.Missing, "absent")
	for name, c := range map[string]struct {
		copies []Copy
		proof  error
		want   volume.DiskState
	}{
		"an old copy elsewhere":          {[]Copy{own, on("b", "db", wire.Current, 0, "")}, nil, ""},
		"a move's target":                {[]Copy{own, on("b", "db", wire.Incoming, 1, "next")}, nil, ""},
		"one directory on two nodes":     {[]Copy{own, on("b", "db", wire.Current, 1, "m")}, nil, ""},
		"a later promotion":              {[]Copy{on("b", "db", wire.Current, 2, "next"), own}, nil, volume.Outdated},
		"an epoch that was given twice":  {[]Copy{own, on("b", "db", wire.Current, 1, "forgotten")}, nil, volume.Outdated},
		"retired in place":               {nil, wire.Refuse(wire.Outdated, "retired"), volume.Outdated},
		"archived by a move":             {[]Copy{on("a", ".archive/db", wire.Retired, 1, "m")}, missing, volume.Outdated},
		"no disk":                        {nil, missing, volume.Missing},
		"no disk, and an earlier copy":   {[]Copy{on("b", ".archive/db", wire.Retired, 0, "")}, missing, volume.Missing},
		"no disk, and a later promotion": {[]Copy{on("b", "db", wire.Current, 2, "next")}, missing, volume.Outdated},
	} {
		if got := (Findings{Copies: c.copies, Proofs: map[string]error{v.PV: c.proof}}).Judge(v); got.State != c.want {
			t.Errorf("%s: got %+v, want %q", name, got, c.want)
		}
	}
}

func TestAKeptCopyIsDescribedWithACommandThatIsSafeToPaste(t *testing.T) {
	spare, disks := kubetest.Volume("db", "b", "it's $(here)"), &kubetest.Disks{}
	found := on("b", spare.Dir(), wire.Incoming, 0, "m").FoundCopy
	found.ReadAt, found.Consistency = time.Now().Add(-3*time.Hour), wire.Changed
	disks.Show("b", wire.BaseReport{Copies: []wire.FoundCopy{found}})
	got := Finder{Cache: kubetest.Cache(t, kubetest.Node("b", "b")), Runner: disks}.Kept(t.Context(), spare)
	for _, want := range []string{"(3h ago)", "may be inconsistent", `promote db -n ns --node b --path '/base/it'\''s $(here)'`} {
		if !strings.Contains(got, want) {
			t.Errorf("want %q in %q", want, got)
		}
	}
}

func TestWhatAnEarlierReleasesMoveHasArchivedCountsAsRetired(t *testing.T) {
	v, disks := kubetest.Volume("db", "a", "db"), &kubetest.Disks{}
	disks.Show("a", wire.BaseReport{
		Refusals: map[string]wire.RefusalError{"db": {Kind: wire.Missing}},
		Copies:   []wire.FoundCopy{on("a", ".archive/pvc-db-moved-x_ns_db", wire.Current, 0, "").FoundCopy},
	})
	found := Finder{Cache: kubetest.Cache(t, kubetest.Node("a", "a")), Runner: disks}.Ask(t.Context(), []string{"a"}, []volume.Volume{v}, &wire.Search{})
	if got := found.Judge(v); got.State != volume.Outdated {
		t.Errorf("got %+v", got)
	}
}

func TestAStandbyIsNeverAdvisedOverItsVolume(t *testing.T) {
	v, disks := kubetest.Volume("db", "a", "db"), &kubetest.Disks{}
	standby, current := on("a", "db", wire.Standby, 1, "").FoundCopy, on("b", "db", wire.Current, 1, "").FoundCopy
	standby.Changed = current.Changed.Add(time.Second)
	disks.Show("a", wire.BaseReport{Copies: []wire.FoundCopy{standby}})
	disks.Show("b", wire.BaseReport{Copies: []wire.FoundCopy{current}})
	both := kubetest.Volume("other", "b", "other")
	finder := Finder{Cache: kubetest.Cache(t, kubetest.Node("a", "a"), kubetest.Node("b", "b")), Runner: disks}
	found := finder.Ask(t.Context(), []string{"a", "b"}, []volume.Volume{v, both}, &wire.Search{})
	if got := found.Judge(v); !strings.Contains(got.Fix, "--node b") {
		t.Errorf("got %+v", got)
	}
}
