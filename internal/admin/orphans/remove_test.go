package orphans

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/admin/admintest"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/copies"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestPickWantsExactlyOneOrphanAtAPath(t *testing.T) {
	c := admintest.New(t, admintest.Bound("live", "n1")...)
	c.Disks.Show("n1", wire.BaseReport{Found: []wire.Found{{Dir: "once"}, {Dir: "twice"}}})
	c.Disks.Show("n2", wire.BaseReport{Found: []wire.Found{{Dir: "twice"}}})
	for typed, want := range map[string]string{
		`"/base/once/"`: "",
		"/base/twice":   "choose with --node",
		"/base/live":    "is in use",
		"/base/absent":  "is no archive or orphan",
		"/base/../etc":  "is not a directory's full path",
	} {
		_, err := Pick(t.Context(), c.Session, Scope{}, []string{typed})
		admintest.WantError(t, typed, err, want)
	}
	if got, err := Pick(t.Context(), c.Session, Scope{Node: "n2"}, []string{"/base/twice"}); err != nil || got[0].Node != "n2" {
		t.Errorf("got %v: %v", got, err)
	}
}

func TestRemovalLeavesWhatAVolumeMayNeed(t *testing.T) {
	at := func(dir string) Orphan { return New("n1", kubetest.Base, wire.Found{Dir: dir}) }
	newer := at("lost")
	newer.Rank, newer.Held = copies.Newer, errors.New("it is newer")
	for _, test := range []struct {
		removal Removal
		want    string
	}{
		{Removal{Orphan: at("lost")}, ""},
		{Removal{Orphan: newer}, "is not removed: it is newer"},
		{Removal{Orphan: at("here"), SeparateDisks: true}, "is in use"},
		{Removal{Orphan: at("there")}, "add --separate-disks"},
		{Removal{Orphan: at("there"), SeparateDisks: true}, ""},
	} {
		c := admintest.New(t, admintest.Bound("here", "n1")...)
		c.Add(admintest.Bound("there", "n2")...)
		admintest.WantError(t, test.removal.Orphan.Path, test.removal.Run(t.Context(), c.Session), test.want)
		if removed := len(c.Changes()) > 0; removed != (test.want == "") {
			t.Errorf("%s: ran %v", test.removal.Orphan, c.Changes())
		}
	}
}

func TestAPurgeWaitsForTheWorkAndIsCalledOffOnlyIfThatSucceeds(t *testing.T) {
	o := New("n1", kubetest.Base, wire.Found{Dir: wire.ArchiveDir + "/" + oldDir, Archive: true})
	o.PurgeAfter = time.Now().Add(time.Minute).UTC().Format(time.RFC3339)
	o.PurgePV = kubetest.PV(kubetest.Volume("db", "n1", o.Found.Dir), corev1.VolumeReleased)
	o.PurgePV.Spec.PersistentVolumeReclaimPolicy, o.PurgePV.Annotations[volume.AnnPurgeAfter] = corev1.PersistentVolumeReclaimRetain, o.PurgeAfter
	c := admintest.New(t, o.PurgePV)
	due := func() string { return c.PV("pvc-db").Annotations[volume.AnnPurgeAfter] }
	err := o.InPlaceOfPurge(t.Context(), c.Session, func() error {
		if due() <= o.PurgeAfter {
			t.Error("the purge was not put off")
		}
		return errors.New("evicted")
	})
	admintest.WantError(t, "work that fails", err, "evicted")
	if due() != o.PurgeAfter {
		t.Errorf("the purge is at %s, want %s", due(), o.PurgeAfter)
	}
	admintest.WantError(t, "work that succeeds", o.InPlaceOfPurge(t.Context(), c.Session, func() error { return nil }), "")
	if c.PV("pvc-db") != nil {
		t.Error("the purge still stands")
	}
}

func TestAPurgeThatWasScheduledAfterTheScanIsCalledOffToo(t *testing.T) {
	o := New("n1", kubetest.Base, wire.Found{Dir: wire.ArchiveDir + "/" + oldDir, Archive: true})
	late := kubetest.PV(kubetest.Volume("db", "n1", o.Found.Dir), corev1.VolumeReleased)
	late.Name, late.Annotations[volume.AnnPurgeAfter] = volume.ArchivePVName(late.Name), time.Now().Add(time.Hour).UTC().Format(time.RFC3339)
	c := admintest.New(t, late)
	admintest.WantError(t, "the work", o.InPlaceOfPurge(t.Context(), c.Session, func() error { return nil }), "")
	if c.PV(late.Name) != nil {
		t.Error("the purge still stands")
	}
}
