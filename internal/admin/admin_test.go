package admin_test

import (
	"errors"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/admintest"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestBasesAreThoseOfTheConfigAndOfOurReachablePVs(t *testing.T) {
	pvIn := func(name, node string) *corev1.PersistentVolume {
		v := kubetest.Volume(name, node, "dir")
		v.Base, v.Path = "/"+name, "/"+name+"/dir"
		return kubetest.PV(v, corev1.VolumeBound)
	}
	foreign := pvIn("foreign", "n2")
	foreign.Annotations[volume.AnnProvisionedBy] = "someone-else"
	c := admintest.New(t, pvIn("old", "n1"), pvIn("lost", "gone"), foreign)
	inv, err := c.ListHolders(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	version, err := c.Version()
	if err != nil {
		t.Fatal(err)
	}
	want := map[string][]string{"n1": {"/base", "/old"}, "n2": {"/base"}}
	if got := inv.BasesBySite(version.Config); !reflect.DeepEqual(got, want) || len(inv.Holders) != 3 {
		t.Errorf("got %v from the holders %v", got, inv.Holders)
	}
}

func TestObserveReturnsWhatItCanAlongWithEachFailure(t *testing.T) {
	c := admintest.New(t)
	c.Disks.Show("n2", wire.BaseReport{Error: "I/O error"})
	inv, err := c.ListVolumes(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	lists := [][]wire.Base{{{Path: kubetest.Base}}}
	sites := map[string][][]wire.Base{"n1": lists, "n2": lists, "gone": lists}
	reports, err := c.Observe(t.Context(), inv, admin.Observation{Action: admin.ActionScan, Verb: wire.Scan, Sites: sites})
	admintest.WantError(t, "observe", err, "gone: the node is not Ready\nn2: /base: I/O error")
	if len(reports["n1"]) != 1 {
		t.Errorf("got %v", reports)
	}
}

func TestEachRunHasAHelperOfItsOwn(t *testing.T) {
	c := admintest.New(t)
	for range 2 {
		_, err := c.Run(t.Context(), task.On(admin.ActionRemove, kubetest.Volume("db", "n1", "db"), wire.Remove), nil)
		admintest.WantError(t, "run", err, "")
	}
	if ran := c.Changes(); ran[0].Subject == ran[1].Subject {
		t.Errorf("both have the subject %s", ran[0].Subject)
	}
}

func TestInParallelGoesOnAfterAFailureAndKeepsTheOrder(t *testing.T) {
	outcomes := []error{errors.New("first"), nil, errors.New("last")}
	if got := admin.InParallel(admintest.New(t), "working", outcomes, func(err error) error { return err }); !reflect.DeepEqual(got, outcomes) {
		t.Errorf("got %v", got)
	}
}
