package restoring

import (
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/admin/admintest"
	"local-path-provisioner/internal/admin/orphans"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestApplyDoesOnlyWhatTheDirectoryNeeds(t *testing.T) {
	for want, from := range map[wire.Verb]orphans.Orphan{
		"":         bare(oldDir),
		wire.Adopt: withMetadata("dir", 0),
		wire.Move:  withMetadata(archiveDir, 0),
		wire.Limit: changed(bare(oldDir), func(o *orphans.Orphan) { o.Found.LimitID = "7" }),
	} {
		c := admintest.New(t)
		c.AllowQuotas = true
		p := planOf(t, c, Options{}, from)
		admintest.WantError(t, "apply", p.Apply(t.Context(), c.Session), "")
		var got wire.Verb
		for _, work := range c.Changes() {
			got += work.Steps[0].Verb
		}
		if pv := c.PV(p.PV.Name); got != want || pv == nil {
			t.Errorf("ran %q, want %q; the PV is %v", got, want, pv)
		}
	}
}

func TestAnArchiveIsRenamedOnlyAsItWasListed(t *testing.T) {
	c, from := admintest.New(t), withMetadata(archiveDir, 0)
	p := planOf(t, c, Options{}, from)
	admintest.WantError(t, "apply", p.Apply(t.Context(), c.Session), "")
	if r := c.Changes()[0].Request; r.Path != from.Path || r.Target != p.Volume.Path || r.SeenOwners != "someone" || r.Metadata.PV != p.PV.Name {
		t.Errorf("asked for %+v", r)
	}
}

func TestApplyLeavesADirectoryThatHasGotAPV(t *testing.T) {
	c := admintest.New(t)
	p := planOf(t, c, Options{}, withMetadata("dir", 0))
	c.Add(kubetest.PV(kubetest.Volume("other", "n1", "dir"), corev1.VolumeBound))
	admintest.WantError(t, "apply", p.Apply(t.Context(), c.Session), "/base/dir is in use")
	if len(c.Changes()) > 0 || c.PV(oldPV) != nil {
		t.Errorf("ran %v, and left the PV %v", c.Changes(), c.PV(oldPV))
	}
}

func TestNoPVIsMadeAfterAHelperHasFailed(t *testing.T) {
	for dir, want := range map[string]string{"dir": "the data is safe in /base/dir: restore it again", archiveDir: "if the archive was moved all the same"} {
		c := admintest.New(t)
		c.Fail(errors.New("evicted"))
		p := planOf(t, c, Options{}, withMetadata(dir, 0))
		admintest.WantError(t, dir, p.Apply(t.Context(), c.Session), want)
		if c.PV(p.PV.Name) != nil {
			t.Errorf("%s: the PV was made", dir)
		}
	}
}

func TestAFullDiskIsRestoredAtTheEpochOfItsMetadataFile(t *testing.T) {
	c := admintest.New(t)
	c.Fail(task.Unwritable(errors.New("write: no space left on device")))
	admintest.WantError(t, "apply", planOf(t, c, Options{}, withMetadata("dir", 3)).Apply(t.Context(), c.Session), "")
	if epoch := volume.FromPV(c.PV(oldPV)).Epoch; epoch != 3 || !strings.Contains(c.Notes(), "still names its old volume") {
		t.Errorf("the epoch is %d, and the notes are %q", epoch, c.Notes())
	}
}

func TestWriteMetadataNeedsProofUnlessTheDataIsSaidToBeThere(t *testing.T) {
	for _, dataIsThere := range []bool{false, true} {
		c := admintest.New(t, admintest.Bound("db", "n1")...)
		inv, err := c.ListVolumes(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		write := func() error {
			return WriteMetadata(t.Context(), c.Session, inv, volume.Claim{Namespace: "ns", Name: "db"}, dataIsThere)
		}
		c.Fail(wire.RefusalError{Kind: wire.Missing})
		err = write()
		if err == nil || strings.Contains(err.Error(), "add --data-is-there") == dataIsThere || volume.FromPV(c.PV("pvc-db")).HasMetadata {
			t.Errorf("refused with %v, and left %v", err, c.PV("pvc-db").Annotations)
		}
		c.Outcome = nil
		admintest.WantError(t, "write", write(), "")
		if proof := c.Changes()[1].Request.Proof; (proof == nil) != dataIsThere || !volume.FromPV(c.PV("pvc-db")).HasMetadata {
			t.Errorf("asked for the proof %v, and left %v", proof, c.PV("pvc-db").Annotations)
		}
	}
}
