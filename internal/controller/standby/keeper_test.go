package standby

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/move"
	api "local-path-provisioner/internal/api/standby"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/events"
	"local-path-provisioner/internal/kube/kubetest"
)

const (
	onB      = "b, b"
	movedToC = "c, c, wipe b, wipe b"
	removed  = "wipe b, wipe b"
)

// askByClass moves the annotation from the claim to its class.
func (r *rig) askByClass() {
	r.annotate(api.AnnInterval, "")
	class := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "class", Annotations: map[string]string{api.AnnInterval: "10s"}}, Provisioner: kubetest.Provisioner}
	r.must(r.client.Tracker().Update(classResource, class, ""))
}

func TestWhichClaimsGetAStandby(t *testing.T) {
	for name, c := range map[string]struct {
		prepare      func(*rig)
		want, warned string
	}{
		"one claim of two asks": {prepare: func(*rig) {}, want: onB},
		"their class asks":      {prepare: (*rig).askByClass, want: onB},
		"no pod ties them":      {prepare: (*rig).deletePod, want: "b"},
		"none asks":             {prepare: func(r *rig) { r.annotate(api.AnnInterval, "off") }},
		"a mistake":             {prepare: func(r *rig) { r.annotate(api.AnnInterval, "10") }, warned: `is "10"; give the time`},
		"standbys are off":      {prepare: func(r *rig) { r.switchedOff = true; r.askByClass() }, warned: "standbys are switched off"},
		"one node":              {prepare: func(r *rig) { r.deleteNode("b"); r.deleteNode("c") }, warned: "no other node"},
		"b cannot make it":      {prepare: func(r *rig) { r.setupFails = "b" }, want: "c, c", warned: "read-only"},
		"they are being moved":  {prepare: func(r *rig) { r.beginMove(move.Move{Request: move.Request{Node: "c"}, Phase: move.Copying}) }},
		"an ephemeral volume": {prepare: func(r *rig) {
			r.editClaim("data", func(claim *corev1.PersistentVolumeClaim) {
				claim.OwnerReferences = []metav1.OwnerReference{{Kind: "Pod", Controller: new(true)}}
			})
		}},
	} {
		inRig(t, name, func(r *rig) {
			c.prepare(r)
			r.start()
			r.pass(time.Minute)
			r.wantPlaces(c.want)
			r.wantTold(events.StandbyFailed, c.warned)
		})
	}
}

func TestWhatBecomesOfAStandby(t *testing.T) {
	refuses := func(kind wire.RefusalKind) func(*rig) {
		return func(r *rig) {
			r.locked(func() {
				r.standby = wire.StandbyStatus{Problem: wire.SyncProblem{Message: "it is not the standby", Refusal: kind}}
			})
		}
	}
	for name, c := range map[string]struct {
		change func(*rig)
		// soon is within the grace period, and later after that.
		soon, later string
	}{
		"the annotation goes":     {func(r *rig) { r.annotate(api.AnnInterval, "") }, removed, removed},
		"it gets a mistake":       {func(r *rig) { r.annotate(api.AnnInterval, "1 m") }, onB, onB},
		"standbys are turned off": {func(r *rig) { r.switchedOff = true; r.start() }, removed, removed},
		"the class is away": {func(r *rig) {
			r.stop()
			r.askByClass()
			r.start()
			r.must(r.client.Tracker().Delete(classResource, "", "class"))
		}, onB, onB},
		"the pod is away":           {(*rig).deletePod, onB, onB},
		"it has died with its node": {func(r *rig) { r.deletePod(); r.powerOff("a") }, onB, onB},
		"a is gone":                 {func(r *rig) { r.powerOff("a"); r.deleteNode("a") }, onB, onB},
		"both are down":             {func(r *rig) { r.powerOff("a"); r.powerOff("b") }, onB, onB},
		"b is cordoned":             {func(r *rig) { r.cordon("b") }, onB, onB},
		"b is down":                 {func(r *rig) { r.powerOff("b") }, onB, movedToC},
		"b and c are down":          {func(r *rig) { r.powerOff("b"); r.powerOff("c") }, onB, onB},
		"b is out of service":       {func(r *rig) { r.powerOff("b"); r.taintOutOfService("b") }, movedToC, movedToC},
		"b is gone":                 {func(r *rig) { r.deleteNode("b") }, movedToC, movedToC},
		"b no longer suits the pod": {func(r *rig) {
			r.editNode("b", func(node *corev1.Node) {
				node.Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}
			})
		}, movedToC, movedToC},
		"the volume's disk is missing": {func(r *rig) {
			r.editPV("pvc-wal", func(pv *corev1.PersistentVolume) { pv.Annotations[volume.AnnDiskState] = string(volume.Missing) })
			r.powerOff("b")
		}, onB, onB},
		"etcd has gone back to before a failover": {refuses(wire.Outdated), onB, onB},
		"a move counts on it": {func(r *rig) {
			r.beginMove(move.Move{Request: move.Request{Node: "b"}, Phase: move.Copying, ToStandby: true})
			r.pass(time.Second)
			r.annotate(api.AnnInterval, "")
		}, onB, onB},
	} {
		inRig(t, name, func(r *rig) {
			r.start()
			c.change(r)
			r.pass(time.Minute)
			r.wantPlaces(c.soon)
			r.pass(grace)
			r.wantPlaces(c.later)
		})
	}
	inRig(t, "its directory is another's", func(r *rig) {
		r.start()
		refuses(wire.Missing)(r)
		r.pass(grace - time.Minute)
		r.wantPlaces(onB)
		r.pass(time.Minute + 2*recheckEvery)
		r.wantPlaces("c, c, archive b, archive b")
	})
	inRig(t, "the controller dies with one of them given up", func(r *rig) {
		r.start()
		refuses(wire.Missing)(r)
		r.pass(grace - time.Minute)
		// It makes the stand-in, and takes the standby off the PV.
		r.locked(func() { r.lastWrite = r.writes + 2 })
		r.pass(time.Minute + 2*recheckEvery)
		r.wantPlaces("b, archive b")
		r.stop()
		r.locked(func() { r.lastWrite, r.standby = 0, wire.StandbyStatus{Whole: true} })
		r.start()
		r.pass(grace + 2*recheckEvery)
		r.wantPlaces("c, c, archive b, wipe b")
	})
}

// wipeGivenUp plays the deleter, and returns the names of the stand-ins.
func (r *rig) wipeGivenUp() (names []string) {
	for _, name := range claims {
		for _, pv := range r.syncs.Cache.Volumes.StandingInFor("pvc-" + name) {
			names = append(names, pv.Name)
			r.must(r.client.Tracker().Delete(pvResource, "", pv.Name))
		}
	}
	return names
}

func TestNoStandbyIsLostWhereverTheControllerDies(t *testing.T) {
	unsuit := func(taints ...corev1.Taint) func(*corev1.Node) {
		return func(node *corev1.Node) { node.Spec.Taints = taints }
	}
	for last, reached := 1, true; reached; last++ {
		inRig(t, fmt.Sprint("after write ", last), func(r *rig) {
			r.lastWrite = last
			r.start()
			r.editNode("b", unsuit(corev1.Taint{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}))
			r.pass(5 * time.Second)
			r.stop()
			r.locked(func() { reached, r.lastWrite = r.writes >= last, 0 })
			// The next controller has no reason of its own to leave b.
			r.editNode("b", unsuit())
			r.start()
			wiped := r.wipeGivenUp()
			r.pass(5 * time.Second)

			first, _ := volume.StandbyOf(r.pv("pvc-data"))
			for _, name := range claims {
				standby, _ := volume.StandbyOf(r.pv("pvc-" + name))
				if !standby.Prepared || standby.Group != "pvc-data" || standby.Copy.Node != first.Copy.Node || slices.Contains(wiped, standby.RemovalPVName()) {
					r.Errorf("claim %s has %+v, among %q", name, standby, r.places())
				}
			}
		})
	}
}

func TestSetupThatFailsIsTriedAgainAtAPace(t *testing.T) {
	inRig(t, "", func(r *rig) {
		r.deleteNode("c")
		r.setupFails = "b"
		r.start()
		r.pass(5 * time.Minute)
		r.locked(func() { r.setupFails = "" })
		r.pass(3 * time.Minute)
		r.wantPlaces(onB)
	})
}

func TestStandbyGrowsAlsoWhileItsVolumesNodeIsDown(t *testing.T) {
	inRig(t, "", func(r *rig) {
		r.start()
		r.powerOff("a")
		r.editPV("pvc-wal", func(pv *corev1.PersistentVolume) {
			standby, _ := volume.StandbyOf(pv)
			standby.Copy.LimitID = "project-1"
			kubetest.WithStandby(pv, standby).Spec.Capacity[corev1.ResourceStorage] = resource.MustParse("1Gi")
		})
		r.pass(time.Second)
		standby, _ := volume.StandbyOf(r.pv("pvc-wal"))
		r.locked(func() {
			raised := slices.ContainsFunc(r.ran, func(t task.Task) bool { return t.Volume.Node.Name == "b" && t.Volume.Bytes == 1<<30 })
			if !raised || standby.Copy.Bytes != 1<<30 {
				r.Errorf("its limit has been raised: %t, and it has %d bytes", raised, standby.Copy.Bytes)
			}
		})
	})
}

func TestHealthySyncsCostNoWriteAndNoTask(t *testing.T) {
	inRig(t, "", func(r *rig) {
		r.start()
		r.locked(func() { r.writes, r.ran = 0, nil })
		r.pass(reviewEvery + time.Minute)
		r.wantTold(events.StandbyReady, "is synced every 10s")
		r.locked(func() {
			if r.writes > 0 || len(r.ran) > 0 || len(r.events("")) != len(claims) {
				r.Errorf("%d writes, the tasks %+v, and the events %q", r.writes, r.ran, r.events(""))
			}
		})
	})
}
