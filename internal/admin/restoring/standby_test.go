package restoring

import (
	"slices"
	"strings"
	"testing"
	"time"

	"local-path-provisioner/internal/admin/admintest"
	"local-path-provisioner/internal/admin/orphans"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
)

// standbyAt returns a standby of oldPV on n2. One of no age is partial.
func standbyAt(dir string, epoch int64, age time.Duration) orphans.Orphan {
	found := withMetadata(dir, epoch).Found
	found.UnfinishedCopy, found.Metadata.UnfinishedCopy, found.Metadata.Role = true, true, wire.Standby
	if found.Changed = time.Now(); age > 0 {
		found.Metadata.ReadAt = time.Now().Add(-age)
	}
	return orphans.New("n2", kubetest.Base, found)
}

func TestAWholeStandbyIsSettledAndBecomesTheVolume(t *testing.T) {
	for _, dir := range []string{"dir", archiveDir} {
		c := admintest.New(t)
		p := planOf(t, c, Options{}, standbyAt(dir, 2, 5*time.Hour))
		admintest.WantError(t, "apply", p.Apply(t.Context(), c.Session), "")
		if r := c.Changes()[0].Request; !r.Settle || r.Metadata.CopyRole() != wire.Current || c.PV(p.PV.Name) == nil {
			t.Errorf("%s: asked for %+v", dir, r)
		}
		if !strings.Contains(c.Notes(), "(5h ago)") {
			t.Errorf("%s: its age is not in %q", dir, c.Notes())
		}
	}
}

func TestAPartialStandbyIsNotRestored(t *testing.T) {
	_, err := PlanAll(t.Context(), admintest.New(t).Session, Options{}, []orphans.Orphan{standbyAt("dir", 0, 0)})
	admintest.WantError(t, "plan", err, "has not had its first whole sync")
}

func TestAStandbyThatCannotBeSettledGetsNoPV(t *testing.T) {
	c := admintest.New(t)
	c.Fail(task.UnwritableError{})
	p := planOf(t, c, Options{}, standbyAt("dir", 0, time.Minute))
	if err := p.Apply(t.Context(), c.Session); err == nil || c.PV(p.PV.Name) != nil {
		t.Errorf("got the error %v, and the PV %v", err, c.PV(p.PV.Name))
	}
}

func TestChooseAllTakesAStandbyOnlyIfNothingNewerIsLeft(t *testing.T) {
	standby := standbyAt("standby", 1, time.Minute)
	retired := changed(withMetadata("retired", 1), func(o *orphans.Orphan) { o.Role = wire.Retired })
	for name, test := range map[string]struct {
		found, elsewhere []orphans.Orphan
		want             []string
	}{
		"alone":                    {[]orphans.Orphan{standby}, nil, []string{"/base/standby"}},
		"partial":                  {[]orphans.Orphan{standbyAt("standby", 1, 0)}, nil, nil},
		"beside its volume":        {[]orphans.Orphan{standby, withMetadata("current", 1)}, nil, []string{"/base/current"}},
		"its volume is elsewhere":  {[]orphans.Orphan{standby}, []orphans.Orphan{standby, withMetadata("current", 1)}, nil},
		"beside an earlier epoch":  {[]orphans.Orphan{standby, withMetadata("failed", 0)}, nil, []string{"/base/standby"}},
		"beside an older standby":  {[]orphans.Orphan{standbyAt("older", 1, time.Hour), standby}, nil, []string{"/base/standby"}},
		"its volume has moved on":  {[]orphans.Orphan{standby, retired}, nil, nil},
		"its claim has an archive": {[]orphans.Orphan{standby, withMetadata(archiveDir, 1)}, nil, nil},
	} {
		chosen, _ := ChooseAll(test.found, "", test.elsewhere...)
		var got []string
		for _, o := range chosen {
			got = append(got, o.Path)
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: chose %v, want %v", name, got, test.want)
		}
	}
}

func TestUndeleteTakesAStandbyOnlyIfToldTo(t *testing.T) {
	claim, standby := volume.Claim{Namespace: "ns", Name: "db"}, standbyAt("standby", 1, time.Minute)
	all := CopiesOf(claim, []orphans.Orphan{standby, withMetadata(archiveDir, 1)})
	if latest, doubt := Latest(all); len(all) != 1 || !latest.Archive || doubt != "" {
		t.Errorf("of %v: took %s, with the doubt %q", all, latest, doubt)
	}
	if _, doubt := Latest(CopiesOf(claim, []orphans.Orphan{standby})); !strings.Contains(doubt, "is a standby") {
		t.Errorf("got the doubt %q", doubt)
	}
}
