package restoring

import (
	"errors"
	"path"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/admin/admintest"
	"local-path-provisioner/internal/admin/binding"
	"local-path-provisioner/internal/admin/orphans"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
)

const (
	oldPV      = "pvc-11111111-1111-1111-1111-111111111111"
	oldDir     = oldPV + "_ns_db"
	archiveDir = wire.ArchiveDir + "/" + oldDir
)

// bare returns a directory of n1 that holds 1.5Gi and has no metadata file.
func bare(dir string) orphans.Orphan {
	return orphans.New("n1", kubetest.Base, wire.Found{Dir: dir, Archive: path.Dir(dir) == wire.ArchiveDir, Bytes: 3 << 29})
}

// withMetadata returns a directory whose metadata file names oldPV and the claim ns/db.
func withMetadata(dir string, epoch int64) orphans.Orphan {
	found := bare(dir).Found
	found.Owners, found.Metadata = "someone", &wire.Metadata{
		PV: oldPV, Claim: wire.ClaimMetadata{Namespace: "ns", Name: "db"}, Standing: wire.Standing{Epoch: epoch},
		StorageClass: "class", Size: "5Gi", AccessModes: []string{"ReadWriteOncePod"}, ReclaimPolicy: "Delete", VolumeType: "local",
	}
	return orphans.New("n1", kubetest.Base, found)
}

func changed(o orphans.Orphan, change func(*orphans.Orphan)) orphans.Orphan {
	change(&o)
	return o
}

func planOf(t *testing.T, c *admintest.Cluster, options Options, from orphans.Orphan) Plan {
	t.Helper()
	plans, err := PlanAll(t.Context(), c.Session, options, []orphans.Orphan{from})
	if err != nil {
		t.Fatal(err)
	}
	return plans[0]
}

func TestAPlanFollowsTheOptionsThenTheMetadataThenGuesses(t *testing.T) {
	for _, test := range []struct {
		options Options
		from    orphans.Orphan
		want    string
	}{
		{Options{}, withMetadata("dir", 0), "claim ns/db: 5Gi, ReadWriteOncePod, class class, local, Retain"},
		{
			Options{Namespace: "shop", Claim: "copy", Overrides: binding.Overrides{Size: "3Gi", Policy: binding.PolicyRecorded}},
			withMetadata("dir", 0), "claim shop/copy: 3Gi, ReadWriteOncePod, class class, local, Delete",
		},
		{Options{}, bare(oldDir), "claim ns/db: 2Gi, ReadWriteOnce, class class, hostPath, Retain (guessed: class, volume type, access mode, size)"},
	} {
		if got := planOf(t, admintest.New(t), test.options, test.from).String(); got != test.want {
			t.Errorf("got %q, want %q", got, test.want)
		}
	}
}

func TestWhatGetsNoPlan(t *testing.T) {
	for want, test := range map[string]struct {
		from      orphans.Orphan
		overrides binding.Overrides
	}{
		"it is in use: held":        {from: changed(bare(oldDir), func(o *orphans.Orphan) { o.Held = errors.New("held") })},
		"it is an unfinished copy":  {from: changed(bare(oldDir), func(o *orphans.Orphan) { o.UnfinishedCopy = true })},
		"not UTF-8":                 {from: withMetadata("\xff", 0)},
		"give one with --claim":     {from: bare("dir")},
		"node gone lacks the label": {from: changed(withMetadata("dir", 0), func(o *orphans.Orphan) { o.Node = "gone" })},
		"correct its file":          {from: changed(withMetadata("dir", 0), func(o *orphans.Orphan) { o.Found.Metadata.Size = "lots" })},
		"more than --size 1Gi":      {from: withMetadata("dir", 0), overrides: binding.Overrides{Size: "1Gi"}},
		"class limited enforces":    {from: bare(oldDir), overrides: binding.Overrides{Class: "limited"}},
	} {
		c := admintest.New(t, admintest.Class("limited", map[string]string{"enforceSize": "true"}))
		plans, err := PlanAll(t.Context(), c.Session, Options{Overrides: test.overrides}, []orphans.Orphan{test.from})
		admintest.WantError(t, "plan", err, want)
		if len(plans) > 0 {
			t.Errorf("%s: planned %v", want, plans)
		}
	}
}

func TestTwoDirectoriesOfOneClaimAreRefusedAndTheRestPlanned(t *testing.T) {
	all := []orphans.Orphan{withMetadata("a", 0), withMetadata("b", 0), bare(oldPV + "_ns_logs")}
	plans, err := PlanAll(t.Context(), admintest.New(t).Session, Options{}, all)
	admintest.WantError(t, "plan", err, "claim ns/db could be /base/a on n1 or /base/b on n1")
	if len(plans) != 1 || plans[0].Claim.Name != "logs" {
		t.Errorf("planned %v", plans)
	}
}

func TestAClassIsGuessedFromTheBasePath(t *testing.T) {
	c := admintest.New(t, admintest.Class("another", map[string]string{"nodePath": "/elsewhere"}))
	if got := planOf(t, c, Options{}, bare(oldDir)).Volume.Class; got != "class" {
		t.Errorf("got class %s", got)
	}
}

func TestAnOrphanKeepsItsPVsNameAtAHigherEpoch(t *testing.T) {
	c, from := admintest.New(t), withMetadata("dir", 3)
	if v := planOf(t, c, Options{}, from).Volume; v.PV != oldPV || v.Epoch != 4 || v.Path != from.Path {
		t.Errorf("got %+v", v)
	}
	if v := planOf(t, c, Options{DryRun: true}, from).Volume; v.PV != oldPV || v.Epoch != 3 {
		t.Errorf("in a dry run: got %+v", v)
	}
	c.Add(kubetest.PV(kubetest.Volume(strings.TrimPrefix(oldPV, "pvc-"), "n2", "other"), corev1.VolumeBound))
	if v := planOf(t, c, Options{}, from).Volume; v.PV == oldPV || v.Epoch != 3 {
		t.Errorf("with the name taken: got %+v", v)
	}
}

func TestAnArchiveGetsANewPVAndDirectoryThatAreTheSameAtEachTry(t *testing.T) {
	c, from, options := admintest.New(t), withMetadata(archiveDir, 0), Options{ArchiveOnDelete: true}
	v := planOf(t, c, options, from).Volume
	if v.PV == oldPV || v.Path != "/base/"+v.PV+"_ns_db" || !v.Archive {
		t.Errorf("got %+v", v)
	}
	if again := planOf(t, c, options, from).Volume; again.PV != v.PV {
		t.Errorf("got %s, and then %s", v.PV, again.PV)
	}
}
