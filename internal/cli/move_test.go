package cli

import (
	"encoding/json"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
)

// movingCluster has the claims shop/data and shop/wal on n1, and moves switched on.
type movingCluster struct {
	*fakeCluster
	state move.Move
	// requests are those that commands have put on the PV data.
	requests []move.Request
}

func newMovingCluster(t *testing.T, options move.Request) *movingCluster {
	c := &movingCluster{fakeCluster: newFakeCluster(t), state: move.Move{Request: options, Phase: move.Copying}}
	c.state.ID, c.state.Node = "abc", "n2"
	c.startWith("--allow-move")
	for _, name := range []string{"data", "wal"} {
		pv := testPV(name, "n1", name, corev1.VolumeBound, corev1.PersistentVolumeReclaimDelete)
		c.add(pv, &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: name}})
		v := move.Volume{Source: volume.FromPV(pv), Target: testVolume(name, "n2", name)}
		v.Target.Claim = v.Source.Claim
		c.state.Volumes = append(c.state.Volumes, v)
	}
	return c
}

// startWith gives the controller a flag.
func (c *movingCluster) startWith(flag string) {
	deployments := c.client.AppsV1().Deployments("local-path-storage")
	controller, err := deployments.Get(c.t.Context(), "controller", metav1.GetOptions{})
	c.check(err)
	container := &controller.Spec.Template.Spec.Containers[0]
	container.Command = append(container.Command, flag)
	_, err = deployments.Update(c.t.Context(), controller, metav1.UpdateOptions{})
	c.check(err)
}

func (c *movingCluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *movingCluster) annotate(name, key string, value any) {
	pvs := corev1.SchemeGroupVersion.WithResource("persistentvolumes")
	object, err := c.client.Tracker().Get(pvs, "", name)
	c.check(err)
	object.(*corev1.PersistentVolume).Annotations[key] = move.Encode(value)
	c.check(c.client.Tracker().Update(pvs, object, ""))
}

// begin makes the move's records, and plays a controller that takes new options.
func (c *movingCluster) begin() {
	for _, v := range c.state.Volumes {
		c.add(c.state.Record(v, testProvisioner))
	}
	c.client.PrependReactor("patch", "persistentvolumes", func(action clienttesting.Action) (bool, runtime.Object, error) {
		patch := action.(clienttesting.PatchAction)
		var pv corev1.PersistentVolume
		c.check(json.Unmarshal(patch.GetPatch(), &pv))
		text := pv.Annotations[move.AnnRequest]
		if text == "" || patch.GetName() != "data" {
			return false, nil, nil
		}
		request, err := move.ParseRequest(text)
		c.check(err)
		c.requests = append(c.requests, request)
		c.state.NoEvict, c.state.Bandwidth, c.state.PurgeSource = request.NoEvict, request.Bandwidth, request.PurgeSource
		c.annotate(c.state.Name(), move.AnnState, c.state)
		return true, &pv, nil
	})
}

func TestMoveUnderWayTakesOnlyTheFlagsThatAreGiven(t *testing.T) {
	before := move.Request{NoEvict: true, Bandwidth: 1 << 20}
	for flags, c := range map[string]struct {
		fails bool
		text  string
		want  []move.Request
	}{
		"":                         {false, "has begun", nil},
		"--no-evict --yes":         {false, "has begun", nil},
		"--purge-source":           {false, "keeps its copy", []move.Request{{ID: "abc", Node: "n2", NoEvict: true, Bandwidth: 1 << 20, PurgeSource: true}}},
		"--bandwidth 2Mi":          {false, "at most 2", []move.Request{{ID: "abc", Node: "n2", NoEvict: true, Bandwidth: 2 << 20}}},
		"--bandwidth=":             {false, "no bandwidth limit", []move.Request{{ID: "abc", Node: "n2", NoEvict: true}}},
		"--no-evict=false --yes":   {false, "evicts pods", []move.Request{{ID: "abc", Node: "n2", Bandwidth: 1 << 20}}},
		"--no-evict=false":         {true, "goes on as it was", nil},
		"--purge-source --dry-run": {false, "would take the new options", nil},
		"--bandwidth 5":            {true, "is not a number of bytes", nil},
	} {
		cluster := newMovingCluster(t, before)
		cluster.begin()
		cluster.want(c.fails, "move wal -n shop --no-wait "+flags, c.text)
		if !reflect.DeepEqual(cluster.requests, c.want) {
			t.Errorf("%s: sent %+v, want %+v", flags, cluster.requests, c.want)
		}
	}
}

func TestNewOptionsKeepTheKindOfMove(t *testing.T) {
	c := newMovingCluster(t, move.Request{DataIsThere: true})
	c.begin()
	c.want(true, "move data -n shop --no-wait --purge-source", "only with a move that copies")
	c.want(false, "move data -n shop --no-wait --no-evict", "evicts no pod")
	if want := []move.Request{{ID: "abc", Node: "n2", NoEvict: true, DataIsThere: true}}; !reflect.DeepEqual(c.requests, want) {
		t.Errorf("sent %+v, want %+v", c.requests, want)
	}
}

func TestCancelSaysSoUnderEveryClaimsName(t *testing.T) {
	c := newMovingCluster(t, move.Request{})
	c.begin()
	c.annotate("data", move.AnnResult, move.Result{ID: "abc", Outcome: move.Failed, Message: "no route"})
	c.want(false, "move wal -n shop --cancel", "shop/data, shop/wal: cancelled, though it was ending by itself: no route")
}

func TestWithdrawnRequestIsNotTakenForAnEarlierMove(t *testing.T) {
	for _, outcome := range []move.Outcome{move.Moved, move.Failed} {
		c := newMovingCluster(t, move.Request{})
		c.annotate("data", move.AnnResult, move.Result{ID: "old", Outcome: outcome, Message: "long ago"})
		c.annotate("data", move.AnnRequest, move.Request{Node: "n2"})
		c.want(false, "move data -n shop --cancel", "shop/data: cancelled: the request was withdrawn")
	}
}

func TestPromotionNamesTheCopysOwnPath(t *testing.T) {
	target := testVolume("data", "n2", "dir")
	for want, plan := range map[string]move.Move{
		"/base":              {Request: move.Request{DataIsThere: true}, Volumes: []move.Volume{{Target: target}}},
		"/base/dir":          {Request: move.Request{Promote: true}, Volumes: []move.Volume{{Target: target}}},
		"/base/.archive/old": {Request: move.Request{Promote: true}, Volumes: []move.Volume{{Target: target, Archived: "/base/.archive/old"}}},
	} {
		if got := requestedPath(plan, plan.Volumes[0]); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
