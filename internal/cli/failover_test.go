package cli

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

var pvResource = corev1.SchemeGroupVersion.WithResource("persistentvolumes")

// standbyCluster has standbys switched on, and the claims shop/data and shop/wal of one group, and shop/logs, on the node "dead".
// Their standbys are on n2, and 42 seconds old. It plays a controller that answers each failover at once.
type standbyCluster struct {
	*movingCluster
	// asked has the requests by PV, and helpers the node of each task.
	asked   map[string]move.Request
	helpers []string
	// answer is what the controller does with a request.
	answer func(pv string, request move.Request)
}

func newStandbyCluster(t *testing.T) *standbyCluster {
	t.Helper()
	c := &standbyCluster{movingCluster: &movingCluster{fakeCluster: newFakeCluster(t)}, asked: map[string]move.Request{}}
	c.startWith("--standby")
	c.add(node("dead", false))
	c.verified = map[string]wire.BaseReport{}
	for name, group := range map[string]string{"data": "data", "wal": "data", "logs": "logs"} {
		c.addProtected(name, "dead", group)
	}
	c.before = func(work task.Task) { c.helpers = append(c.helpers, work.Volume.Node.Name) }
	c.answer = c.failOver
	c.client.PrependReactor("patch", "persistentvolumes", func(action clienttesting.Action) (bool, runtime.Object, error) {
		patch := action.(clienttesting.PatchAction)
		var pv corev1.PersistentVolume
		c.check(json.Unmarshal(patch.GetPatch(), &pv))
		text := pv.Annotations[move.AnnRequest]
		if text == "" {
			return false, nil, nil
		}
		request, err := move.ParseRequest(text)
		c.check(err)
		c.asked[patch.GetName()] = request
		c.answer(patch.GetName(), request)
		return true, &pv, nil
	})
	return c
}

// withStandbys runs a test on a fake clock.
func withStandbys(t *testing.T, test func(*testing.T, *standbyCluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newStandbyCluster(t)) })
}

// addClaim adds shop/NAME, whose PV has the same name.
func (c *standbyCluster) addClaim(name, node string) {
	c.add(testPV(name, node, name, corev1.VolumeBound, corev1.PersistentVolumeReclaimDelete),
		&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: name}})
}

func (c *standbyCluster) addProtected(name, node, group string) {
	c.addClaim(name, node)
	at := testVolume(name, "n2", name)
	at.Bytes = 1 << 30
	c.annotate(name, volume.AnnStandbyCopy, volume.Standby{ID: "s", Group: group, Copy: at, Prepared: true})
	disk := c.verified["n2"]
	found := wire.FoundCopy{Dir: name, PV: name}
	found.Role, found.ReadAt = wire.Standby, time.Now().Add(-42*time.Second)
	disk.Copies = append(disk.Copies, found)
	c.verified["n2"] = disk
}

func (c *standbyCluster) standbyOnDisk(pv string) *wire.FoundCopy {
	all := c.verified["n2"].Copies
	return &all[slices.IndexFunc(all, func(found wire.FoundCopy) bool { return found.PV == pv })]
}

func (c *standbyCluster) failOver(first string, request move.Request) {
	for _, name := range slices.AppendSeq([]string{first}, maps.Keys(request.With)) {
		pv := testPV(name, request.Node, name, corev1.VolumeBound, corev1.PersistentVolumeReclaimDelete)
		pv.Annotations[move.AnnResult] = move.Encode(move.Result{ID: request.ID, Outcome: move.Moved, Message: "failed over"})
		c.check(c.client.Tracker().Update(pvResource, pv, ""))
	}
}

// beginMove records a move of shop/logs to n1.
func (c *standbyCluster) beginMove(phase move.Phase, request move.Request) {
	v := move.Volume{Source: testVolume("logs", "dead", "logs"), Target: testVolume("logs", "n1", "logs")}
	v.Source.Claim = volume.Claim{Namespace: "shop", Name: "logs"}
	c.state = move.Move{Request: request, Phase: phase, Volumes: []move.Volume{v}}
	c.state.ID, c.state.Node = "abc", "n1"
	c.add(c.state.Record(v, testProvisioner))
}

func (c *standbyCluster) wantAsked(pvs ...string) {
	c.t.Helper()
	if got := slices.Sorted(maps.Keys(c.asked)); !slices.Equal(got, pvs) {
		c.t.Errorf("put requests on %v, want %v", got, pvs)
	}
}

func TestFailoverWithYesAsksForAllGroupsAtOnceAndStartsNoHelper(t *testing.T) {
	withStandbys(t, func(t *testing.T, c *standbyCluster) {
		start := time.Now()
		c.answer = func(pv string, request move.Request) {
			if waited := time.Since(start); waited > 0 {
				t.Errorf("%s was asked for after %s", pv, waited)
			}
			c.failOver(pv, request)
		}
		c.want(false, "failover dead --yes", "shop/data: failed over", "shop/wal: failed over", "shop/logs: failed over", "nothing is lost", "only cut off")
		c.wantAsked("data", "logs")
		if request := c.asked["data"]; !request.Failover || request.Node != "n2" || len(request.With) != 1 || len(c.helpers) > 0 {
			t.Errorf("asked for %+v, and ran helpers on %v", request, c.helpers)
		}
	})
}

func TestFailoverShowsTheLossAndChangesNothingUnlessAgreed(t *testing.T) {
	for line, fails := range map[string]bool{"failover dead --dry-run": false, "failover dead --dry-run --yes": false, "failover dead": true} {
		withStandbys(t, func(t *testing.T, c *standbyCluster) {
			out := c.want(fails, line, "LOST-AT-MOST")
			if !strings.Contains(strings.Join(strings.Fields(out), " "), "shop/wal dead n2 42s 42s") || slices.Contains(c.helpers, "dead") {
				t.Errorf("%s: ran helpers on %v, and printed:\n%s", line, c.helpers, out)
			}
			c.wantAsked()
		})
	}
}

func TestFailoverGoesOnWithoutAGroupThatItsDiskRulesOut(t *testing.T) {
	withStandbys(t, func(_ *testing.T, c *standbyCluster) {
		c.standbyOnDisk("wal").Partial, c.input = true, "yes\n"
		c.want(true, "failover dead", "shop/logs: failed over", "claims shop/data, shop/wal cannot fail over", "first whole sync")
		c.wantAsked("logs")
	})
}

func TestFailoverOfAClaimTakesItsGroup(t *testing.T) {
	withStandbys(t, func(_ *testing.T, c *standbyCluster) {
		c.want(false, "failover wal -n shop --yes", "shop/data: failed over")
		c.wantAsked("data")
	})
}

func TestFailoverFailsForEachClaimThatIsLeft(t *testing.T) {
	withStandbys(t, func(_ *testing.T, c *standbyCluster) {
		c.addClaim("cache", "dead")
		c.want(true, "failover dead --yes", "shop/logs: failed over", "no standby for claim shop/cache on dead", "--data-is-there")
	})
	withStandbys(t, func(_ *testing.T, c *standbyCluster) {
		c.answer = func(pv string, request move.Request) {
			if pv == "logs" {
				c.failOver(pv, request)
			} else {
				c.annotate(pv, move.AnnResult, move.Result{ID: request.ID, Outcome: move.Refused, Message: "no room"})
			}
		}
		c.want(true, "failover dead --yes", "shop/logs: failed over", "shop/data, shop/wal: refused: no room")
	})
}

func TestFailoverIsDoneIfTheControllersOwnCameFirst(t *testing.T) {
	withStandbys(t, func(_ *testing.T, c *standbyCluster) {
		c.answer = func(pv string, request move.Request) {
			request.ID = "other"
			c.failOver(pv, request)
		}
		c.want(false, "failover dead --yes", "shop/wal: failed over")
	})
}

func TestFailoverCancelsAMoveThatWaitsForTheNodeAndAwaitsItsEnd(t *testing.T) {
	withStandbys(t, func(t *testing.T, c *standbyCluster) {
		c.beginMove(move.Copying, move.Request{})
		c.want(false, "failover logs -n shop --dry-run", "42s", "The move of shop/logs is cancelled first")
		c.client.PrependReactor("delete", "persistentvolumes", func(clienttesting.Action) (bool, runtime.Object, error) {
			time.AfterFunc(3*time.Second, func() { _ = c.client.Tracker().Delete(pvResource, "", c.state.Name()) })
			return true, nil, nil
		})
		c.answer = func(pv string, request move.Request) {
			if _, err := c.client.Tracker().Get(pvResource, "", c.state.Name()); (err == nil) == (pv == "logs") {
				t.Errorf("%s was asked for at the wrong time; reading the move's record gave %v", pv, err)
			}
			c.failOver(pv, request)
		}
		c.want(false, "failover dead --yes", "shop/logs: failed over")
		c.wantAsked("data", "logs")
	})
}

func TestFailoverAwaitsAMoveThatNeedsTheNodeNoMore(t *testing.T) {
	for phase, request := range map[move.Phase]move.Request{move.Promoting: {}, move.Stopping: {Failover: true}} {
		withStandbys(t, func(t *testing.T, c *standbyCluster) {
			c.beginMove(phase, request)
			time.AfterFunc(3200*time.Millisecond, func() {
				c.failOver("logs", c.state.Request)
				if err := c.client.Tracker().Delete(pvResource, "", c.state.Name()); err != nil {
					t.Errorf("the move was cancelled while %s: %v", phase, err)
				}
			})
			c.want(false, "failover logs -n shop --yes", "shop/logs: failed over")
			c.wantAsked()
		})
	}
}

func TestFailoverNeedsStandbysSwitchedOn(t *testing.T) {
	newFakeCluster(t).refuses("failover n1 --yes", "standbys are switched off")
}

func TestFailoverCompletesNodesAndClaimsWithStandbys(t *testing.T) {
	c := newStandbyCluster(t)
	c.addClaim("cache", "dead")
	if out := c.want(false, "__complete failover -n shop d", "dead\n", "data\n"); strings.Contains(out, "cache") {
		t.Errorf("offered a claim without a standby:\n%s", out)
	}
	c.want(false, "__complete failover -n shop pvc/", "pvc/wal\n", "node/n1\n")
}
