package moving

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
	"local-path-provisioner/internal/ownership"
)

// site has the nodes old, x, y and z. On old, the pod db-0 uses the claims a and b.
type site struct {
	*testing.T
	nodes map[string]*corev1.Node
	// volumes and standbys are by claim, and copies by node.
	volumes  map[string]*volume.Volume
	standbys map[string]*volume.Standby
	copies   map[string][]wire.FoundCopy
	state    volume.DiskState
	free     int64
	pods     []corev1.Pod
	more     []runtime.Object
}

func atSite(t *testing.T, name string, test func(*site)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			s := &site{
				T: t, nodes: map[string]*corev1.Node{}, standbys: map[string]*volume.Standby{}, copies: map[string][]wire.FoundCopy{}, free: 1000,
				volumes: map[string]*volume.Volume{"a": new(kubetest.Volume("a", "old", "a")), "b": new(kubetest.Volume("b", "old", "b"))},
				pods:    []corev1.Pod{replica("db-0", "a", "b")},
			}
			for _, name := range []string{"old", "x", "y", "z"} {
				s.nodes[name] = kubetest.Node(name, name)
			}
			test(s)
		})
	})
}

// syncTo gives both volumes a standby on the node that is 7 seconds old.
func (s *site) syncTo(node string) {
	for _, name := range []string{"a", "b"} {
		s.standbys[name] = new(kubetest.Standby(*s.volumes[name], node, "pvc-a"))
		standing := wire.Standing{Role: wire.Standby, Sync: "last", ReadAt: time.Now().Add(-7 * time.Second)}
		s.copies[node] = append(s.copies[node], wire.FoundCopy{Dir: name, PV: "pvc-" + name, Standing: standing, HasMetadata: true})
	}
}

// shareZone puts old and x in one zone, which is what the PVs' affinity names.
func (s *site) shareZone() {
	s.nodes["old"].Labels["zone"], s.nodes["x"].Labels["zone"] = "one", "one"
	s.more = append(s.more, &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "class"}, Parameters: map[string]string{"nodeAffinityKey": "zone"}})
}

// Run plays the helpers.
func (s *site) Run(ctx context.Context, t task.Task, guard *task.Guard) (task.Result, error) {
	node := t.Volume.Node.Name
	result, err := freeBytes{node: s.free}.Run(ctx, t, guard)
	for i := range result.Report.Bases {
		report := &result.Report.Bases[i]
		if report.Path == kubetest.Base && t.Request.Search != nil {
			report.Copies = s.copies[node]
		}
		if slices.ContainsFunc(s.copies[node], func(c wire.FoundCopy) bool { return path.Join(kubetest.Base, c.Dir) == report.Path }) {
			report.Missing = false
		}
	}
	return result, err
}

func (s *site) planner() *Planner {
	objects := s.more
	for _, node := range s.nodes {
		objects = append(objects, node)
	}
	for name, v := range s.volumes {
		pv, claim := kubetest.PV(*v, corev1.VolumeBound), kubetest.Claim(*v)
		if claim.Spec.VolumeName = v.PV; s.standbys[name] != nil {
			kubetest.WithStandby(pv, *s.standbys[name])
		}
		if name == "b" && s.state != "" {
			pv.Annotations[volume.AnnDiskState] = string(s.state)
		}
		objects = append(objects, pv, claim)
	}
	cache, store := kubetest.Watch(s.T, kubetest.Client(objects...))
	return &Planner{
		State: ownership.State{Cache: cache, Operations: store}, Runner: s, Pods: s.pods,
		Config: config.Config{NodePathMap: []config.NodePaths{{Node: config.DefaultNode, Paths: []string{kubetest.Base}}}},
	}
}

func (s *site) sources() []volume.Volume { return []volume.Volume{*s.volumes["a"], *s.volumes["b"]} }

func (s *site) want(got string, err error, want string) {
	s.Helper()
	if err == nil && got != want || err != nil && !strings.Contains(err.Error(), want) {
		s.Errorf("got %q and %v, want %q", got, err, want)
	}
}

func TestStandbyNodesAreRanked(t *testing.T) {
	zones := func(s *site) {
		for node, zone := range map[string]string{"old": "one", "x": "one", "y": "one", "z": "two"} {
			s.nodes[node].Labels[corev1.LabelTopologyZone] = zone
		}
	}
	replicaOn := func(s *site, node string) {
		other := replica("db-1")
		other.Spec.NodeName = node
		s.pods = append(s.pods, other)
	}
	for name, c := range map[string]struct {
		edit func(*site)
		want string
	}{
		"all alike":              {func(*site) {}, "[x y z]"},
		"another zone":           {zones, "[z x y]"},
		"a replica":              {func(s *site) { replicaOn(s, "x") }, "[y z x]"},
		"the zone comes first":   {func(s *site) { zones(s); replicaOn(s, "z") }, "[z x y]"},
		"a taint that is a wish": {func(s *site) { s.nodes["x"].Spec.Taints = []corev1.Taint{{Effect: corev1.TaintEffectPreferNoSchedule}} }, "[y z x]"},
		"volumes and standbys count": {func(s *site) {
			s.volumes["c"] = new(kubetest.Volume("c", "x", "c"))
			s.standbys["c"] = new(kubetest.Standby(*s.volumes["c"], "y", "pvc-c"))
		}, "[z x y]"},
		"down or cordoned": {func(s *site) { s.nodes["x"].Status.Conditions, s.nodes["y"].Spec.Unschedulable = nil, true }, "[z]"},
		"out of service": {func(s *site) {
			s.pods, s.nodes["x"].Spec.Taints = nil, []corev1.Taint{{Key: corev1.TaintNodeOutOfService}}
		}, "[y z]"},
		"the pod fits none": {
			func(s *site) { s.pods[0].Spec.NodeSelector = map[string]string{corev1.LabelHostname: "old"} }, "nodeSelector or node affinity excludes",
		},
		"one node": {func(s *site) { s.nodes = map[string]*corev1.Node{"old": s.nodes["old"]} }, "no other node"},
	} {
		atSite(t, name, func(s *site) {
			c.edit(s)
			nodes, err := s.planner().StandbyNodes(s.sources())
			var names []string
			for _, node := range nodes {
				names = append(names, node.Name)
			}
			s.want(fmt.Sprint(names), err, c.want)
		})
	}
}

func TestOnlyALastingObstacleMakesAStandbysNodeUnfit(t *testing.T) {
	for key, want := range map[string]string{corev1.TaintNodeUnreachable: "", corev1.TaintNodeDiskPressure: "", "gpu": "does not tolerate"} {
		atSite(t, key, func(s *site) {
			s.nodes["x"].Spec = corev1.NodeSpec{Unschedulable: true, Taints: []corev1.Taint{{Key: key, Effect: corev1.TaintEffectNoSchedule}}}
			if err := s.planner().CheckStandbyNode(s.sources(), s.nodes["x"]); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
				s.Errorf("got %v, want %q", err, want)
			}
		})
	}
}

func TestStandbyNeverTakesADirectoryThatIsNotItsOwn(t *testing.T) {
	holds := func(role wire.Role, epoch int64) func(*site) {
		return func(s *site) {
			s.copies["x"] = []wire.FoundCopy{{Dir: "a", PV: "pvc-a", Standing: wire.Standing{Role: role, Epoch: epoch}}}
		}
	}
	const renamed = "new pvc-a-standby-0_ns_a"
	for name, c := range map[string]struct {
		edit func(*site)
		want string
	}{
		"an empty disk":             {func(*site) {}, "new a"},
		"an unrecorded standby":     {holds(wire.Standby, 0), "found a"},
		"one under an earlier name": {func(s *site) { holds(wire.Standby, 0)(s); s.copies["x"][0].Dir = "before" }, "found before"},
		"one in the archive":        {func(s *site) { holds(wire.Standby, 0)(s); s.copies["x"][0].Dir = wire.ArchiveDir + "/a" }, "new a"},
		"a retired copy":            {holds(wire.Retired, 0), renamed},
		"a current copy":            {holds(wire.Current, 0), renamed},
		"a newer copy":              {holds(wire.Current, 1), "the disks are ahead"},
		"a newer one's standby":     {holds(wire.Standby, 1), "the disks are ahead"},
		"another's standby":         {func(s *site) { holds(wire.Standby, 0)(s); s.copies["x"][0].PV = "pvc-other" }, renamed},
		"room for only one":         {func(s *site) { s.free = 15 }, "for claim ns/b: no room"},
		"a limit without quotas":    {func(s *site) { s.volumes["a"].EnforceSize = true }, task.ErrQuotasNotAllowed.Error()},
		"the PV matches the node": {func(s *site) {
			s.shareZone()
			s.volumes["a"].Node.LabelKey, s.volumes["a"].Node.LabelValue = "zone", "one"
		}, renamed},
		"a standby that is being removed": {func(s *site) {
			holds(wire.Standby, 0)(s)
			removal := move.Removal(kubetest.Standby(*s.volumes["a"], "x", "pvc-a"), 0, kubetest.Provisioner)
			removal.Status.Phase, s.more = corev1.VolumeReleased, append(s.more, removal)
		}, "still to be archived or removed"},
	} {
		atSite(t, name, func(s *site) {
			c.edit(s)
			standbys, err := s.planner().PlaceStandbys(s.Context(), s.sources(), s.nodes["x"])
			var got string
			if err == nil && standbys[0].Copy.Node.Name == "x" && standbys[0].Copy.Epoch == 0 {
				got = map[bool]string{false: "new ", true: "found "}[standbys[0].Prepared] + standbys[0].Copy.Dir()
			}
			s.want(got, err, c.want)
		})
	}
}

func TestVolumesStaySyncedTogetherWhileNoPodPartsThem(t *testing.T) {
	for name, c := range map[string]struct {
		edit func(*site)
		want string
	}{
		"one pod":             {func(*site) {}, "[pvc-a pvc-b]"},
		"no pod":              {func(s *site) { s.pods = nil }, "[pvc-a pvc-b]"},
		"no pod, and no node": {func(s *site) { s.pods = nil; delete(s.nodes, "old") }, "[pvc-a pvc-b]"},
		"a pod for one":       {func(s *site) { s.pods = []corev1.Pod{replica("backup", "b")} }, "[pvc-a pvc-b]"},
		"a pod for each":      {func(s *site) { s.pods = []corev1.Pod{replica("one", "a"), replica("other", "b")} }, "[pvc-a]"},
		"one has moved":       {func(s *site) { s.pods, s.volumes["b"].Node = nil, kubetest.Volume("b", "y", "b").Node }, "[pvc-a]"},
		"two groups":          {func(s *site) { s.pods, s.standbys["b"].Group = nil, "pvc-b" }, "[pvc-a]"},
	} {
		atSite(t, name, func(s *site) {
			s.syncTo("x")
			c.edit(s)
			s.want(fmt.Sprint(s.planner().SyncedTogether([]string{"pvc-a"})), nil, c.want)
		})
	}
}

// describe says what kind of move of how many volumes a plan is, and by which label its PVs will name their node.
func describe(m move.Move) string {
	if len(m.Volumes) == 0 {
		return ""
	}
	v := m.Volumes[0]
	kind := "copy"
	if m.ToStandby && v.IsStandby && v.Target.Epoch == v.Source.Epoch+1 {
		kind = "standby"
	}
	return fmt.Sprintf("%s %d %s", kind, len(m.Volumes), strings.TrimPrefix(v.Target.Node.Label(), corev1.LabelHostname+"="))
}

type planCase struct {
	request move.Request
	edit    func(*site)
	want    string
}

// eitherWay are the cases that a switch-over and a failover have in common.
var eitherWay = map[string]planCase{
	"all is well":      {want: "standby 2 x"},
	"the pod is away":  {edit: func(s *site) { s.pods = nil }, want: "standby 2 x"},
	"x is down":        {edit: func(s *site) { s.nodes["x"].Status.Conditions = nil }, want: "node x is not Ready"},
	"x is cordoned":    {edit: func(s *site) { s.nodes["x"].Spec.Unschedulable = true }, want: "could not run on x"},
	"two groups":       {edit: func(s *site) { s.standbys["b"].Group = "pvc-b" }, want: "not yet synced together"},
	"two source nodes": {edit: func(s *site) { s.volumes["b"].Node = kubetest.Volume("b", "y", "b").Node }, want: "on different nodes"},
	"a smaller limit":  {edit: func(s *site) { s.standbys["b"].Copy.LimitID, s.standbys["b"].Copy.Bytes = "project-1", 1 }, want: "the claim's new size"},
	"an outdated PV":   {edit: func(s *site) { s.state = volume.Outdated }, want: "`copies b -n ns`"},
	"a label they share": {edit: func(s *site) {
		s.shareZone()
		s.standbys["a"].Copy.Node.LabelKey, s.standbys["a"].Copy.Node.LabelValue = "zone", "one"
	}, want: "standby 2 x"},
	"its removal has begun": {edit: func(s *site) {
		removal := move.Removal(*s.standbys["b"], 0, kubetest.Provisioner)
		s.more = append(s.more, removal, kubetest.Helper(s.T, task.ForDelete(volume.FromPV(removal)), kubetest.Running).Pod)
	}, want: "being archived or removed"},
}

func testPlans(t *testing.T, usual move.Request, cases map[string]planCase) {
	t.Helper()
	for name, c := range cases {
		atSite(t, name, func(s *site) {
			if s.syncTo("x"); c.edit != nil {
				c.edit(s)
			}
			c.request.Node, c.request.Failover = cmp.Or(c.request.Node, usual.Node), usual.Failover
			m, err := s.planner().Plan(s.Context(), "pvc-a", c.request)
			s.want(describe(m), err, c.want)
		})
	}
}

func TestPlanOfASwitchOver(t *testing.T) {
	testPlans(t, move.Request{Node: "x"}, eitherWay)
	testPlans(t, move.Request{Node: "x"}, map[string]planCase{
		"with its base":     {request: move.Request{Path: kubetest.Base + "/"}, want: "standby 2 x"},
		"to a third node":   {request: move.Request{Node: "y"}, want: "copy 2 y"},
		"with verify":       {request: move.Request{Verify: true}, want: "cannot verify"},
		"x is full":         {edit: func(s *site) { s.free = 0 }, want: "standby 2 x"},
		"one is being made": {edit: func(s *site) { s.standbys["b"].Prepared = false }, want: "claim ns/b would not"},
		"old is down":       {edit: func(s *site) { s.nodes["old"].Status.Conditions = nil }, want: "its node old is not Ready"},
		"a missing disk":    {edit: func(s *site) { s.state = volume.Missing }, want: "its disk disagrees"},
	})
	atSite(t, "an evacuation", func(s *site) {
		s.syncTo("z")
		m, err := s.planner().Choose(s.Context(), *s.volumes["a"], move.Request{})
		s.want(describe(m), err, "standby 2 z")
	})
}

func TestPlanOfAFailover(t *testing.T) {
	testPlans(t, move.Request{Failover: true}, eitherWay)
	testPlans(t, move.Request{Failover: true}, map[string]planCase{
		"old is down":        {edit: func(s *site) { s.nodes["old"].Status.Conditions = nil }, want: "standby 2 x"},
		"old is gone":        {edit: func(s *site) { delete(s.nodes, "old") }, want: "standby 2 x"},
		"a missing disk":     {edit: func(s *site) { s.state = volume.Missing }, want: "standby 2 x"},
		"to another node":    {request: move.Request{Node: "y"}, want: "is on x, and not on y"},
		"no standby":         {edit: func(s *site) { clear(s.standbys) }, want: "claim ns/a: it has no standby"},
		"one is being made":  {edit: func(s *site) { s.standbys["b"].Prepared = false }, want: "claim ns/b: it has no standby"},
		"one is not there":   {edit: func(s *site) { s.copies["x"] = s.copies["x"][:1] }, want: "is its disk mounted"},
		"one is not whole":   {edit: func(s *site) { s.copies["x"][1].Partial = true }, want: "first whole sync"},
		"one is the old one": {edit: func(s *site) { s.copies["x"][1].Role = wire.Current }, want: "has not become a standby"},
		"etcd has gone back": {edit: func(s *site) { s.copies["x"][1].Role, s.copies["x"][1].Epoch = wire.Current, 1 }, want: "the disks are ahead"},
		"two instants":       {edit: func(s *site) { s.copies["x"][1].Sync = "earlier" }, want: "different instants"},
		"and a journal":      {edit: func(s *site) { s.copies["x"][1].Sync, s.copies["x"][1].Journaled = "earlier", true }, want: "standby 2 x"},
	})
}

func TestFailoverKnowsItsInstantAndKeepsTheOldCopies(t *testing.T) {
	atSite(t, "", func(s *site) {
		s.syncTo("x")
		s.copies["x"][1].ReadAt = time.Now().Add(-time.Minute)
		m, err := s.planner().Plan(s.Context(), "pvc-a", move.Request{Failover: true})
		if err != nil || !m.OldestData().Equal(s.copies["x"][1].ReadAt) || m.HasLastPass() {
			s.Fatalf("got %+v: %v", m, err)
		}
		for _, v := range m.Volumes {
			if v.Outranked == nil || !v.Outranked.SamePlace(v.Source) {
				s.Errorf("claim %s retires %+v", v.Source.Claim, v.Outranked)
			}
		}
		instant := m.OldestData()
		if died, cutOff := LossSince(instant, instant.Add(time.Second)), LossSince(instant, instant.Add(-time.Second)); died != time.Second || cutOff != time.Since(instant) {
			s.Errorf("a node that has died loses %s, and one that has run on %s", died, cutOff)
		}
	})
}

func TestPromotionKeepsAStandbyThatMayBeTheNewestCopy(t *testing.T) {
	for name, c := range map[string]struct {
		node          string
		down, retires bool
	}{
		"the volume is well":    {node: "y"},
		"its node is down":      {node: "y", down: true, retires: true},
		"the standby is chosen": {node: "x", down: true},
	} {
		atSite(t, name, func(s *site) {
			s.syncTo("x")
			s.pods, s.copies["y"] = nil, []wire.FoundCopy{{Dir: "a", PV: "pvc-a", Standing: wire.Standing{Role: wire.Retired}, HasMetadata: true}}
			if c.down {
				s.nodes["old"].Status.Conditions = nil
			}
			m, err := s.planner().Plan(s.Context(), "pvc-a", move.Promotion(c.node, nil, nil))
			if err != nil || (m.Volumes[0].RetiredStandby != nil) != c.retires || m.Volumes[0].IsStandby != (c.node == "x") {
				s.Errorf("got %+v: %v", m.Volumes, err)
			}
		})
	}
}
