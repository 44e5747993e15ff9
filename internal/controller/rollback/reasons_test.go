package rollback

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestOfOperation(t *testing.T) {
	v := kubetest.Volume("db", "n", "pvc-db")
	bound, released := kubetest.PV(v, corev1.VolumeBound), kubetest.PV(v, corev1.VolumeReleased)
	retained, remade := released.DeepCopy(), released.DeepCopy()
	retained.Spec.PersistentVolumeReclaimPolicy, remade.UID = corev1.PersistentVolumeReclaimRetain, "another"
	lost := kubetest.Claim(v)
	lost.Spec.VolumeName = v.PV
	done := kubetest.Exited(0, "")
	in := func(work task.Task) func(corev1.ContainerState) task.Operation {
		return func(state corev1.ContainerState) task.Operation { return kubetest.Helper(t, work, state).Operation() }
	}
	create, teardown := in(task.ForCreate(v, volume.Owner{})), in(task.ForDelete(volume.FromPV(released)))
	survey := in(task.Observe(task.Survey, wire.Survey, "n", nil, 0))

	for name, c := range map[string]struct {
		helper task.Operation
		facts  Facts
		age    time.Duration
		want   Reason
	}{
		"create, PV stored":              {create(done), Facts{PV: bound}, 0, Finished},
		"create, PV not yet stored":      {create(done), Facts{Claim: kubetest.Claim(v)}, time.Hour, Keep},
		"create, still to roll back":     {create(done), Facts{}, time.Hour, Keep},
		"create, PV removed by force":    {create(done), Facts{Claim: lost}, 0, Finished},
		"create on a volume in use":      {create(kubetest.Waiting), Facts{PV: bound}, 0, Cancelled},
		"create, node gone":              {create(kubetest.Waiting), Facts{NodeGone: true}, 0, NodeGone},
		"teardown, PV gone":              {teardown(done), Facts{}, 0, Finished},
		"teardown, PV still there":       {teardown(done), Facts{PV: released}, time.Hour, Keep},
		"teardown running":               {teardown(kubetest.Running), Facts{PV: released}, time.Hour, Keep},
		"teardown running, PV gone":      {teardown(kubetest.Running), Facts{}, time.Hour, Keep},
		"teardown waiting, PV gone":      {teardown(kubetest.Waiting), Facts{}, 0, Cancelled},
		"teardown, now Retain":           {teardown(kubetest.Waiting), Facts{PV: retained}, 0, Cancelled},
		"teardown, bound again":          {teardown(kubetest.Running), Facts{PV: bound}, 0, Cancelled},
		"teardown of an earlier PV":      {teardown(done), Facts{PV: remade}, 0, Cancelled},
		"rollback of a stored volume":    {in(task.On(task.Rollback, v, wire.Rollback))(kubetest.Waiting), Facts{PV: bound}, 0, Cancelled},
		"survey just done":               {survey(done), Facts{}, time.Second, Keep},
		"survey that nobody read":        {survey(done), Facts{}, time.Minute, Expired},
		"survey that never started":      {survey(kubetest.Waiting), Facts{}, time.Hour, Expired},
		"long survey":                    {survey(kubetest.Running), Facts{}, time.Hour, Keep},
		"survey that hangs":              {survey(kubetest.Running), Facts{}, 3 * time.Hour, Expired},
		"probe past its own limit":       {in(task.Locate(v))(kubetest.Running), Facts{}, 2 * time.Minute, Expired},
		"long removal of an orphan":      {in(task.On("remove", v, wire.Remove))(kubetest.Running), Facts{}, 24 * time.Hour, Keep},
		"teardown begun, directory held": {teardown(kubetest.Running), Facts{PV: released, Held: true}, 0, Keep},
		"teardown, directory held":       {teardown(kubetest.Waiting), Facts{PV: released, Held: true}, 0, Cancelled},
	} {
		if got := ReasonToForget(c.helper, c.facts, c.age); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestOfReservation(t *testing.T) {
	v := kubetest.Volume("db", "n", "pvc-db")
	claim := func(node, pv string) Facts {
		c := kubetest.Claim(v)
		c.Annotations[volume.AnnSelectedNode], c.Spec.VolumeName = node, pv
		return Facts{Claim: c}
	}
	res, shared := volume.Reservation{Volume: v}, volume.Reservation{Volume: v}
	shared.Shared = true
	for name, c := range map[string]struct {
		res   volume.Reservation
		facts Facts
		want  Reason
	}{
		"wanted":                {res, claim("n", ""), Keep},
		"between two nodes":     {res, claim("", ""), Keep},
		"moved":                 {res, claim("m", ""), Moved},
		"moved, but shared":     {shared, claim("m", ""), Keep},
		"abandoned":             {volume.Reservation{Volume: v, Phase: volume.Abandoned}, claim("n", ""), Moved},
		"claim gone":            {res, Facts{}, Orphaned},
		"claim bound elsewhere": {res, claim("n", "static"), Orphaned},
		"claim bound to it":     {res, claim("n", v.PV), Keep},
		"claim gone, PV stored": {res, Facts{PV: kubetest.PV(v, corev1.VolumeReleased)}, Keep},
		"claim gone, PV on way": {volume.Reservation{Volume: v, Phase: volume.Saving}, Facts{}, Keep},
		"node gone":             {res, Facts{NodeGone: true}, NodeGone},
		"shared, its node gone": {shared, Facts{NodeGone: true}, Orphaned},
	} {
		if got := ReasonToRollBack(c.res, c.facts); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestOnlyACreateThatEndedElsewhereIsStray(t *testing.T) {
	v := kubetest.Volume("db", "n", "pvc-db")
	here, elsewhere := kubetest.PV(v, corev1.VolumeBound), kubetest.PV(kubetest.Volume("db", "other", "pvc-db"), corev1.VolumeBound)
	done := kubetest.Exited(0, "")
	for name, c := range map[string]struct {
		state corev1.ContainerState
		facts Facts
		want  bool
	}{
		"its PV is on another node": {done, Facts{PV: elsewhere}, true},
		"its PV has that directory": {done, Facts{PV: here}, false},
		"it has no PV yet":          {done, Facts{}, false},
		"it still runs":             {kubetest.Running, Facts{PV: elsewhere}, false},
		"its node is gone":          {done, Facts{PV: elsewhere, NodeGone: true}, false},
	} {
		if got := isStray(kubetest.Helper(t, task.ForCreate(v, volume.Owner{}), c.state).Operation(), c.facts); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
