package standby

import (
	"errors"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/move"
	api "local-path-provisioner/internal/api/standby"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/controller/metrics"
	"local-path-provisioner/internal/kube/events"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestEachNodeIsToldItsPart(t *testing.T) {
	inRig(t, "", func(r *rig) {
		r.annotate(api.AnnBandwidth, "1Mi")
		r.start()
		a, b := r.dutiesOn("a"), r.dutiesOn("b")
		if len(a.Sources) != 1 || len(b.Standbys) != 1 || len(a.Standbys)+len(b.Sources) > 0 {
			r.Fatalf("a has %+v, and b %+v", a, b)
		}
		source, standby := a.Sources[0], b.Standbys[0]
		if source.Peer != r.Peer("b") || source.Interval != 10*time.Second || source.Bandwidth != 1<<20 || !slices.Equal(source.Pause.Pods, []string{"pod"}) {
			r.Errorf("a has %+v", source)
		}
		for i, name := range claims {
			from, to := source.Members[i], standby.Members[i]
			if standby.Peer != r.Peer("a") || from.Proof.PV != "pvc-"+name || to.Proof != from.Proof || to.Size != "1Mi" || to.Vacated != (wire.Vacated{}) {
				r.Errorf("claim %s goes from %+v to %+v", name, from, to)
			}
		}

		r.annotate(api.AnnInterval, "off")
		r.pass(time.Second)
		if a, b := r.dutiesOn("a"), r.dutiesOn("b"); len(a.Sources)+len(b.Standbys) > 0 {
			r.Errorf("without a standby, a has %+v, and b %+v", a, b)
		}
	})
}

func TestNextPodIsPausedWithoutAWait(t *testing.T) {
	inRig(t, "", func(r *rig) {
		r.start()
		r.deletePod()
		next := podOn("a")
		next.UID = "next"
		r.add(next)
		r.pass(0)
		if pods := r.dutiesOn("a").Sources[0].Pause.Pods; !slices.Equal(pods, []string{"next"}) {
			r.Errorf("it pauses %q", pods)
		}
	})
}

func TestOldDirectoryIsNamedAsThatAfterASwitchOver(t *testing.T) {
	inRig(t, "", func(r *rig) {
		m := move.Move{Request: move.Request{ID: "m", Node: "b"}, ToStandby: true, Stopped: time.Now().UTC()}
		for _, name := range claims {
			v := move.Volume{Source: kubetest.Volume(name, "a", name), Target: kubetest.Volume(name, "b", name)}
			v.Source.Epoch, v.Target.Epoch = 4, 5
			r.editPV(v.Source.PV, func(pv *corev1.PersistentVolume) {
				*pv = *m.Switched(v, kubetest.WithStandby(pv, kubetest.Standby(v.Source, "b", "pvc-data")))
				pv.Status.Phase = corev1.VolumeBound
			})
		}
		r.start()
		r.wantPlaces("a, a")
		duties := r.dutiesOn("a").Standbys
		if len(duties) != 1 || duties[0].Members[1].Vacated.Epoch != 4 || duties[0].Members[1].Proof.Epoch != 5 || !duties[0].Members[1].Vacated.At.Equal(m.Stopped) {
			r.Errorf("a has %+v", duties)
		}
	})
}

func TestStandbyIsNotOverwrittenWhileItMayBeNeeded(t *testing.T) {
	moving := func(request move.Request, phase move.Phase) func(*rig) {
		return func(r *rig) {
			request.Node = "b"
			r.beginMove(move.Move{Request: request, Phase: phase, ToStandby: true})
		}
	}
	for name, c := range map[string]struct {
		change func(*rig)
		synced bool
	}{
		"a switch-over stops the pods": {moving(move.Request{}, move.Stopping), true},
		"it is undone":                 {moving(move.Request{}, move.Undoing), true},
		"it promotes":                  {moving(move.Request{}, move.Promoting), false},
		"it switches":                  {moving(move.Request{}, move.Switching), false},
		"a failover begins":            {moving(move.Request{Failover: true, DataIsThere: true}, move.Preparing), false},
		"one PV is outdated": {func(r *rig) {
			r.editPV("pvc-wal", func(pv *corev1.PersistentVolume) { pv.Annotations[volume.AnnDiskState] = string(volume.Outdated) })
		}, false},
	} {
		inRig(t, name, func(r *rig) {
			r.start()
			c.change(r)
			r.pass(0)
			_, err := r.syncs.Ask(r.Context(), "pvc-wal", "")
			if a, b := r.dutiesOn("a"), r.dutiesOn("b"); (len(a.Sources) > 0) != c.synced || (len(b.Standbys) > 0) != c.synced || errors.Is(err, errNotSynced) == c.synced {
				r.Errorf("a has %+v, and b %+v: %v", a, b, err)
			}
		})
	}
}

func TestLastSyncIsAskedForOnlyInTheLastPassOfASwitchOver(t *testing.T) {
	for phase, want := range map[move.Phase]string{move.Stopping: "", move.LastPass: "last", move.Undoing: ""} {
		inRig(t, string(phase), func(r *rig) {
			r.start()
			r.beginMove(move.Move{Request: move.Request{Node: "b"}, Phase: phase, ToStandby: true})
			r.pass(0)
			if status, err := r.syncs.Ask(r.Context(), "pvc-wal", "last"); status.LastSync != want || err != nil {
				r.Errorf("got %+v: %v", status, err)
			}
		})
	}
}

func TestClaimsAreToldOnceWhenTheirStandbyFallsBehind(t *testing.T) {
	for want, change := range map[string]func(*rig){
		"node b is not Ready": func(r *rig) { r.powerOff("b") },
		"on b, the disk is full": func(r *rig) {
			r.locked(func() {
				r.instant, r.standby.Problem = time.Now(), wire.SyncProblem{Message: "the disk is full"}
				r.source.Problem = wire.SyncProblem{Message: "connection reset", Link: true}
			})
		},
		"its syncs take that long": func(r *rig) { r.locked(func() { r.instant = time.Now() }) },
	} {
		inRig(t, want, func(r *rig) {
			r.start()
			change(r)
			r.pass(staleAfter)
			r.wantTold(events.StandbyStale, "")
			r.pass(6 * time.Minute)
			r.wantTold(events.StandbyStale, want)
		})
	}
}

// gauge returns the values of a metric, by claim.
func (r *rig) gauge(name string) map[string]float64 {
	registry := prometheus.NewPedanticRegistry()
	r.must(registry.Register(r.syncs))
	families, err := registry.Gather()
	r.must(err)
	values := map[string]float64{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			if family.GetName() == metrics.Prefix+name {
				values[metric.GetLabel()[1].GetValue()] = metric.GetGauge().GetValue()
			}
		}
	}
	return values
}

func TestAgeGrowsWithoutNewsAndIsEndlessWithoutAStandby(t *testing.T) {
	inRig(t, "synced", func(r *rig) {
		r.source.Paused = 250 * time.Millisecond
		r.start()
		age, limit, pause := r.gauge("standby_age_seconds"), r.gauge("standby_max_age_seconds"), r.gauge("standby_pause_seconds")
		if len(age) != 2 || age["wal"] < 3 || age["wal"] > 5 || limit["wal"] != 300 || pause["data"] != 0.25 {
			r.Errorf("the ages are %v, their limits %v, and the pauses %v", age, limit, pause)
		}
		r.powerOff("b")
		r.pass(time.Minute)
		if later := r.gauge("standby_age_seconds"); later["wal"] < 63 {
			r.Errorf("a minute later they are %v", later)
		}
	})
	for name, prepare := range map[string]func(*rig){
		"not whole": func(r *rig) { r.standby.Whole = false },
		"no node":   func(r *rig) { r.cordon("b"); r.cordon("c") },
	} {
		inRig(t, name, func(r *rig) {
			prepare(r)
			if r.start(); !math.IsInf(r.gauge("standby_age_seconds")["data"], 1) {
				r.Errorf("the ages are %v", r.gauge("standby_age_seconds"))
			}
			r.wantTold(events.StandbyReady, "")
		})
	}
}
