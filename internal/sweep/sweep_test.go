package sweep

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/cluster"
	"local-path-provisioner/internal/clustertest"
	"local-path-provisioner/internal/layout"
	"local-path-provisioner/internal/ledger"
	"local-path-provisioner/internal/nodework"
	"local-path-provisioner/internal/record"
	"local-path-provisioner/internal/task"
)

func TestPod(t *testing.T) {
	v := clustertest.Volume("db", "n", "pvc-db")
	bound, released := clustertest.PV(v, corev1.VolumeBound), clustertest.PV(v, corev1.VolumeReleased)
	retained, remade := released.DeepCopy(), released.DeepCopy()
	retained.Spec.PersistentVolumeReclaimPolicy, remade.UID = corev1.PersistentVolumeReclaimRetain, "another"
	lost := clustertest.Claim(v)
	lost.Spec.VolumeName = v.PV
	done := clustertest.Exited(0, "")
	in := func(work task.Task) func(corev1.ContainerState) cluster.Helper {
		return func(state corev1.ContainerState) cluster.Helper { return clustertest.Helper(t, work, state) }
	}
	create, teardown := in(task.ForCreate(v, layout.Owner{})), in(task.ForDelete(record.FromPV(released)))
	survey := in(task.Observe(task.Survey, nodework.Survey, "n", nil, 0))

	for name, c := range map[string]struct {
		helper cluster.Helper
		facts  Facts
		age    time.Duration
		want   Reason
	}{
		"create, PV stored":              {create(done), Facts{PV: bound}, 0, Finished},
		"create, PV not yet stored":      {create(done), Facts{Claim: clustertest.Claim(v)}, time.Hour, Keep},
		"create, still to roll back":     {create(done), Facts{}, time.Hour, Keep},
		"create, PV removed by force":    {create(done), Facts{Claim: lost}, 0, Finished},
		"create on a volume in use":      {create(clustertest.Waiting), Facts{PV: bound}, 0, Cancelled},
		"create, node gone":              {create(clustertest.Waiting), Facts{NodeGone: true}, 0, NodeGone},
		"teardown, PV gone":              {teardown(done), Facts{}, 0, Finished},
		"teardown, PV still there":       {teardown(done), Facts{PV: released}, time.Hour, Keep},
		"teardown running":               {teardown(clustertest.Running), Facts{PV: released}, time.Hour, Keep},
		"teardown running, PV gone":      {teardown(clustertest.Running), Facts{}, time.Hour, Keep},
		"teardown waiting, PV gone":      {teardown(clustertest.Waiting), Facts{}, 0, Cancelled},
		"teardown, now Retain":           {teardown(clustertest.Waiting), Facts{PV: retained}, 0, Cancelled},
		"teardown, bound again":          {teardown(clustertest.Running), Facts{PV: bound}, 0, Cancelled},
		"teardown of an earlier PV":      {teardown(done), Facts{PV: remade}, 0, Cancelled},
		"rollback of a stored volume":    {in(task.On(task.Rollback, v, nodework.Rollback))(clustertest.Waiting), Facts{PV: bound}, 0, Cancelled},
		"survey just done":               {survey(done), Facts{}, time.Second, Keep},
		"survey that nobody read":        {survey(done), Facts{}, time.Minute, Expired},
		"survey that never started":      {survey(clustertest.Waiting), Facts{}, time.Hour, Expired},
		"long survey":                    {survey(clustertest.Running), Facts{}, time.Hour, Keep},
		"survey that hangs":              {survey(clustertest.Running), Facts{}, 3 * time.Hour, Expired},
		"probe past its own limit":       {in(task.Locate(v))(clustertest.Running), Facts{}, 2 * time.Minute, Expired},
		"long removal of an orphan":      {in(task.On("remove", v, nodework.Remove))(clustertest.Running), Facts{}, 24 * time.Hour, Keep},
		"teardown begun, directory held": {teardown(clustertest.Running), Facts{PV: released, Held: true}, 0, Keep},
		"teardown, directory held":       {teardown(clustertest.Waiting), Facts{PV: released, Held: true}, 0, Cancelled},
	} {
		if got := Pod(c.helper, c.facts, c.age); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestDraft(t *testing.T) {
	v := clustertest.Volume("db", "n", "pvc-db")
	claim := func(node, pv string) Facts {
		c := clustertest.Claim(v)
		c.Annotations[record.AnnSelectedNode], c.Spec.VolumeName = node, pv
		return Facts{Claim: c}
	}
	draft, shared := ledger.Draft{Volume: v}, ledger.Draft{Volume: v}
	shared.Shared = true
	for name, c := range map[string]struct {
		draft ledger.Draft
		facts Facts
		want  Reason
	}{
		"wanted":                {draft, claim("n", ""), Keep},
		"between two nodes":     {draft, claim("", ""), Keep},
		"moved":                 {draft, claim("m", ""), Moved},
		"moved, but shared":     {shared, claim("m", ""), Keep},
		"abandoned":             {ledger.Draft{Volume: v, Abandoned: true}, claim("n", ""), Moved},
		"claim gone":            {draft, Facts{}, Orphaned},
		"claim bound elsewhere": {draft, claim("n", "static"), Orphaned},
		"claim bound to it":     {draft, claim("n", v.PV), Keep},
		"claim gone, PV stored": {draft, Facts{PV: clustertest.PV(v, corev1.VolumeReleased)}, Keep},
		"claim gone, PV on way": {ledger.Draft{Volume: v, Saving: true}, Facts{}, Keep},
		"node gone":             {draft, Facts{NodeGone: true}, NodeGone},
		"shared, its node gone": {shared, Facts{NodeGone: true}, Orphaned},
	} {
		if got := Draft(c.draft, c.facts); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
