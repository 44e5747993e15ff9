package purging

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/admin/admintest"
	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
)

const day = 24 * time.Hour

// archived returns the archive of the deleted claim ns/NAME.
func archived(name string, age time.Duration) wire.Found {
	m := &wire.Metadata{PV: "pvc-" + name, Claim: wire.ClaimMetadata{Namespace: "ns", Name: name}}
	return wire.Found{Dir: wire.ArchiveDir + "/" + name, Archive: true, Identity: name, Changed: time.Now().Add(-age), Metadata: m}
}

// scene has the claim ns/db, which the move "abc" has taken from n1 to n2 an hour ago. The PVs that are nil are left out.
type scene struct {
	pv, purgePV *corev1.PersistentVolume
	// old is what n1 has, and current what n2 says of the volume.
	old     wire.Found
	current wire.BaseReport

	*admintest.Cluster
	t *testing.T
}

func newScene(t *testing.T, edit func(*scene)) *scene {
	t.Helper()
	live := kubetest.Volume("db", "n2", "db")
	live.Epoch = 1
	s := &scene{t: t, pv: kubetest.PV(live, corev1.VolumeBound), old: archived("db", time.Hour), Cluster: admintest.New(t, kubetest.BoundClaim(live))}
	s.pv.Annotations[move.AnnSwitched], s.old.Metadata.Role = "abc", wire.Retired
	s.purgePV, s.current.Identities = purgePV("n1", s.old.Dir), map[string]string{"db": "current"}
	edit(s)
	for _, pv := range []*corev1.PersistentVolume{s.pv, s.purgePV} {
		if pv != nil {
			s.Add(pv)
		}
	}
	s.show()
	return s
}

func unchanged(*scene) {}

func purgePV(node, dir string) *corev1.PersistentVolume {
	v := kubetest.Volume("db", node, dir)
	v.PV, v.Of = volume.ArchivePVName(volume.RetiredPVName(v.PV, "abc")), v.PV
	pv := kubetest.PV(v, corev1.VolumeReleased)
	pv.Annotations[volume.AnnPurgeAfter] = time.Now().Add(day).UTC().Format(time.RFC3339)
	return volume.Sealed(pv)
}

func (s *scene) show() {
	var old wire.BaseReport
	if s.old.Dir != "" {
		old.Found = []wire.Found{s.old}
	}
	s.Disks.Show("n1", old)
	s.Disks.Show("n2", s.current)
}

func (s *scene) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *scene) deleteClaim() {
	s.pv = nil
	s.must(s.Fake.CoreV1().PersistentVolumeClaims("ns").Delete(s.t.Context(), "db", metav1.DeleteOptions{}))
}

func (s *scene) deleteNode(name string) {
	s.must(s.Fake.CoreV1().Nodes().Delete(s.t.Context(), name, metav1.DeleteOptions{}))
}

func (s *scene) stopNode(name string) {
	node := kubetest.Node(name, name)
	node.Status.Conditions = nil
	s.deleteNode(name)
	s.Add(node)
}

func (s *scene) loseDisk() {
	s.current.Refusals = map[string]wire.RefusalError{"db": {Kind: wire.Missing, Message: "the volume's directory does not exist"}}
}

func (s *scene) beginMove() {
	m := move.Move{Volumes: []move.Volume{{Source: volume.FromPV(s.pv), Target: kubetest.Volume("db", "n1", "elsewhere")}}}
	s.Add(m.Record(m.Volumes[0], kubetest.Provisioner))
}

// retireUnmarked is what a disk without a free block leaves.
func (s *scene) retireUnmarked() {
	s.old.Dir, s.old.Archive, s.old.Metadata.Role = "db", false, ""
	s.purgePV = purgePV("n1", "db")
}

func (s *scene) find(filter Filter) Plan {
	s.t.Helper()
	plan, err := Find(s.t.Context(), s.Session, filter)
	s.must(err)
	return plan
}

func (s *scene) only(filter Filter) Copy {
	s.t.Helper()
	plan := s.find(filter)
	if len(plan.Purged) != 1 || len(plan.Kept) > 0 {
		s.t.Fatalf("want one copy to purge, got %v, and keeps %+v", plan.Purged, plan.Kept)
	}
	return plan.Purged[0]
}

func TestACopyGoesWithItsPVAndSaysWhatMayBeLost(t *testing.T) {
	for name, test := range map[string]struct {
		edit func(*scene)
		want string
	}{
		"after a move":            {unchanged, "retired-copy nothing"},
		"on a full disk":          {(*scene).retireUnmarked, "retired-copy nothing"},
		"of a retained volume":    {func(s *scene) { s.pv.Status.Phase, s.pv.Spec.PersistentVolumeReclaimPolicy = "Released", "Retain" }, "retired-copy nothing"},
		"after a failover":        {func(s *scene) { s.purgePV = nil }, "retired-copy writes"},
		"after a rollback":        {func(s *scene) { s.pv.Annotations[move.AnnRolledBack] = "before" }, "retired-copy writes"},
		"before a later switch":   {func(s *scene) { s.pv.Annotations[move.AnnSwitched] = "later" }, "retired-copy writes"},
		"moved, and then deleted": {(*scene).deleteClaim, "retired-copy claim"},
		"deleted":                 {func(s *scene) { s.deleteClaim(); s.purgePV, s.old.Metadata.Role = nil, "" }, "archive claim"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, test.edit)
			c := s.only(Filter{})
			if got := fmt.Sprint(c.Kind(), " ", c.MayLose); got != test.want || len(s.Changes()) > 0 {
				t.Fatalf("got %s after %d changes, want %s", got, len(s.Changes()), test.want)
			}
			s.must(c.Purge(t.Context(), s.Session))
			changes := s.Changes()
			if len(changes) != 1 || changes[0].Volume.Where() != "/base/"+s.old.Dir+" on n1" {
				t.Fatalf("ran %+v", changes)
			}
			if s.purgePV != nil && s.PV(s.purgePV.Name) != nil {
				t.Error("its PV is still there")
			}
		})
	}
}

func TestACopyThatMayBeNeededIsKeptWithItsReason(t *testing.T) {
	for name, test := range map[string]struct {
		edit func(*scene)
		want string
	}{
		"the volume's disk is missing": {(*scene).loseDisk, "does not exist"},
		"the volume's node is down":    {func(s *scene) { s.stopNode("n2") }, "cannot be seen at /base/db on n2: the node is not Ready"},
		"the volume's node is gone":    {func(s *scene) { s.deleteNode("n2") }, "may be all that is left"},
		"both nodes are gone":          {func(s *scene) { s.deleteNode("n1"); s.deleteNode("n2") }, "may be all that is left"},
		"it is the volume itself":      {func(s *scene) { s.old.Identity = "current" }, "the very directory"},
		"it is newer":                  {func(s *scene) { s.old.Metadata.Epoch = 2 }, "the disks are ahead"},
		"another copy is newer":        {func(s *scene) { s.pv.Annotations[volume.AnnDiskState] = string(volume.Outdated) }, "the disks are ahead"},
		"etcd is from before the deletion": {func(s *scene) {
			s.loseDisk()
			s.purgePV, s.old.Metadata.Role, s.old.Metadata.Epoch = nil, "", 1
		}, "may be all that is left"},
		"a move is asked for":        {func(s *scene) { s.pv.Annotations[move.AnnRequest] = "{}" }, "being moved"},
		"a move is under way":        {(*scene).beginMove, "being moved"},
		"the volume is being wiped":  {func(s *scene) { s.pv.Status.Phase = corev1.VolumeReleased }, "being deleted"},
		"the claim has lost its PV":  {func(s *scene) { s.pv = nil }, "lacks its PV"},
		"the volume was never found": {func(s *scene) { s.deleteClaim(); s.purgePV.Annotations[volume.AnnMayBeLast] = "1" }, "without its data having been found"},
		"its file cannot be read":    {func(s *scene) { s.old.Metadata, s.old.MetadataError = nil, "torn" }, "cannot be read: torn"},
		"its node is down":           {func(s *scene) { s.stopNode("n1") }, "the node is not Ready"},
		"its disk is not mounted":    {func(s *scene) { s.old = wire.Found{} }, "is its disk mounted?"},
		"its purge has begun": {func(s *scene) {
			delete(s.purgePV.Annotations, volume.AnnPurgeAfter)
			s.purgePV.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
		}, "purging it already"},
	} {
		t.Run(name, func(t *testing.T) {
			plan := newScene(t, test.edit).find(Filter{})
			if len(plan.Purged) > 0 || len(plan.Kept) != 1 {
				t.Fatalf("purges %v, and keeps %v", plan.Purged, plan.Kept)
			}
			admintest.WantError(t, "the reason", plan.Kept[0].Kept, test.want)
		})
	}
}

func TestOtherDirectoriesAreNotForAPurge(t *testing.T) {
	for _, role := range []wire.Role{"", wire.Current, wire.Incoming, wire.Standby} {
		plan := newScene(t, func(s *scene) {
			s.retireUnmarked()
			s.purgePV, s.old.Metadata.Role = nil, role
		}).find(Filter{})
		if len(plan.Purged)+len(plan.Kept) > 0 {
			t.Errorf("for the role %q, it takes %v and %v", role, plan.Purged, plan.Kept)
		}
	}
	// A restore of etcd has brought the PV for a purge back.
	for name, since := range map[string]func(*wire.Metadata){
		"promoted again":          func(m *wire.Metadata) { m.Epoch = 2 },
		"taken by another volume": func(m *wire.Metadata) { m.PV = "pvc-other" },
	} {
		plan := newScene(t, func(s *scene) {
			s.retireUnmarked()
			s.deleteClaim()
			since(s.old.Metadata)
		}).find(Filter{})
		if len(plan.Purged) > 0 {
			t.Errorf("it purges a directory that has been %s", name)
		}
	}
}

func TestFiltersCombine(t *testing.T) {
	c := admintest.New(t)
	foreign, quiet := archived("foreign", 9*day), archived("quiet", 300*day)
	foreign.Metadata.Claim.Namespace, quiet.Metadata.RetiredAt = "other", time.Now().Add(-time.Hour)
	c.Disks.Show("n1", wire.BaseReport{Found: []wire.Found{archived("a", 9*day), archived("b", day), foreign, quiet}})
	// Both nodes see a, as on a network filesystem.
	c.Disks.Show("n2", wire.BaseReport{Found: []wire.Found{archived("a", 9*day), archived("c", 9*day)}})
	for want, filter := range map[string]Filter{
		"[a b c quiet foreign] 0": {},
		"[a b c quiet] 1":         {Namespace: "ns"},
		"[a c foreign] 0":         {OlderThan: 7 * day},
		"[b c] 0":                 {Namespace: "ns", Claims: []string{"c", "b"}},
		"[a c] 0":                 {Node: "n2"},
		"[a] 0":                   {Namespace: "ns", Claims: []string{"a", "b", "c"}, Node: "n1", OlderThan: 7 * day},
		"[] 1":                    {Namespace: "ns", Claims: []string{"foreign"}},
	} {
		plan, err := Find(t.Context(), c.Session, filter)
		var claims []string
		for _, one := range plan.Purged {
			claims = append(claims, one.Claim)
		}
		if got := fmt.Sprint(claims, plan.InOtherNamespaces); got != want || err != nil {
			t.Errorf("%+v: got %s and %v, want %s", filter, got, err, want)
		}
	}
	_, err := Find(t.Context(), c.Session, Filter{Node: "n9"})
	admintest.WantError(t, "a node that nothing names", err, `there is no node "n9"`)
}

func TestANodeThatIsDownHoldsUpNoOther(t *testing.T) {
	plan := newScene(t, func(s *scene) { s.deleteClaim(); s.stopNode("n2") }).find(Filter{})
	admintest.WantError(t, "the scan", plan.Incomplete, "n2: the node is not Ready")
	if len(plan.Purged) != 1 {
		t.Errorf("purges %v", plan.Purged)
	}
}

func TestThePVOfAGoneNodeIsLeftToTheController(t *testing.T) {
	s := newScene(t, func(s *scene) { s.deleteNode("n1") })
	s.must(s.only(Filter{Node: "n1"}).Purge(t.Context(), s.Session))
	due, err := time.Parse(time.RFC3339, s.PV(s.purgePV.Name).Annotations[volume.AnnPurgeAfter])
	if err != nil || time.Until(due) > 0 || len(s.Changes()) > 0 {
		t.Errorf("the purge is at %s (%v), after the tasks %v", due, err, s.Changes())
	}
}

func TestTheLastCheckComesJustBeforeTheRemoval(t *testing.T) {
	for want, meanwhile := range map[string]func(*scene){
		"may be all that is left": (*scene).loseDisk,
		"being moved":             (*scene).beginMove,
		"is in use":               func(s *scene) { s.Add(kubetest.PV(kubetest.Volume("by-hand", "n1", s.old.Dir), corev1.VolumeBound)) },
	} {
		s := newScene(t, unchanged)
		c := s.only(Filter{})
		meanwhile(s)
		s.show()
		admintest.WantError(t, "the purge", c.Purge(t.Context(), s.Session), want)
		if len(s.Changes()) > 0 || s.PV(s.purgePV.Name) == nil {
			t.Errorf("%s: ran %v, or deleted the PV", want, s.Changes())
		}
	}
}

func TestAPVStaysUnlessItsDataHasGone(t *testing.T) {
	for want, c := range map[string]struct {
		result task.Result
		err    error
	}{
		"the disk hangs":    {err: errors.New("the disk hangs")},
		"nothing was found": {result: task.Result{NothingFound: true}},
	} {
		s := newScene(t, unchanged)
		s.Outcome = func(task.Task, *task.Guard) (task.Result, error) { return c.result, c.err }
		admintest.WantError(t, "the purge", s.only(Filter{}).Purge(t.Context(), s.Session), want)
		if s.PV(s.purgePV.Name) == nil {
			t.Errorf("%s: the PV has gone", want)
		}
	}
}

func TestTheNodeIsToldWhatWasSeen(t *testing.T) {
	known := newScene(t, func(s *scene) { s.old.Metadata.Epoch = 1 }).only(Filter{}).teardown(false)
	runsScript := slices.ContainsFunc(known.Steps, func(step task.Step) bool { return step.Script == task.Teardown })
	if r := known.Request; r.Owner != "pvc-db" || r.Epoch != 1 || !r.Spare || r.Bytes != 1<<20 || !runsScript || known.Action.Durable() {
		t.Errorf("got %+v", known)
	}
	nameless := newScene(t, func(s *scene) { s.purgePV, s.old.Metadata, s.old.Owners = nil, nil, "digest" }).only(Filter{}).teardown(false)
	if r := nameless.Request; !r.Orphan || r.SeenOwners != "digest" {
		t.Errorf("got %+v", r)
	}
}

func TestOnlyWhatWasShownIsPurgedAfterAQuestion(t *testing.T) {
	c := admintest.New(t)
	same := archived("same", day)
	c.Disks.Show("n1", wire.BaseReport{Found: []wire.Found{same, archived("again", day), archived("undeleted", day)}})
	shown, err := Find(t.Context(), c.Session, Filter{})
	admintest.WantError(t, "the first look", err, "")
	c.Disks.Show("n1", wire.BaseReport{Found: []wire.Found{same, archived("again", 0), archived("new", 0)}})
	plan, err := shown.Renew(t.Context(), c.Session)
	if err != nil || len(plan.Purged) != 1 || plan.Purged[0].Claim != "same" || len(plan.Kept) != 2 {
		t.Fatalf("purges %v, and keeps %v: %v", plan.Purged, plan.Kept, err)
	}
	for _, kept := range plan.Kept {
		admintest.WantError(t, kept.Claim, kept.Kept, "changed since it was shown")
	}
}
