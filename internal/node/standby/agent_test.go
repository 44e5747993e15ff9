//go:build linux

package standby

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/aside"
	tt "local-path-provisioner/internal/node/fstree/treetest"
	"local-path-provisioner/internal/node/volumedir"
)

func TestAStandbyIsFilledAndThenFollowsItsGroup(t *testing.T) {
	t.Parallel()
	r := newRig(t, "data", "wal")
	tt.Add(t, r.from.base, "data/base/1", "data/empty/", "data/link -> base/1", "wal/0001")
	writeAt(t, r.from.path("data/table"), 0, noise(1, 2*mib))
	r.start()
	r.awaitSync()
	r.wantEqual()

	writeAt(t, r.from.path("data/table"), mib, []byte("changed"))
	tt.Must(t, os.Rename(r.from.path("wal/0001"), r.from.path("wal/0002")))
	r.awaitSync()
	r.wantEqual()
}

func TestABreakOrARestartSendsOnlyTheRest(t *testing.T) {
	t.Parallel()
	r := newQuickRig(t, "a")
	writeAt(t, r.from.path("a/table"), 0, noise(1, 8*mib))
	r.to.network.breakAt.Store(5 * mib)
	r.start()
	r.awaitSync()
	if received := r.to.network.received.Swap(0); received < 8*mib || received > 9*mib {
		t.Errorf("%d bytes have travelled for 8 MiB", received)
	}
	for _, h := range []*host{r.from, r.to} {
		h.stop()
		writeAt(t, r.from.path("a/table"), mib, []byte(h.base))
		r.start()
		r.awaitSync()
		r.wantEqual()
		if received := r.to.network.received.Swap(0); received > mib/2 {
			t.Errorf("%d bytes have travelled for one block", received)
		}
	}
}

func TestAStandbyKnowsItsAgeWithoutItsSource(t *testing.T) {
	t.Parallel()
	r := newQuickRig(t, "a", "b")
	r.start()
	begun := time.Now()
	r.awaitSync()
	r.stop()
	stopped := time.Now()
	r.to.duty.Peer = wire.Peer{}
	r.to.start(t)
	r.awaitProblem("has no helper")
	least := time.Since(stopped)
	if s := r.assign().standby; !s.Whole || !s.Problem.Link || s.Age < least || s.Age > time.Since(begun) {
		t.Errorf("%s after the last sync, the standby says %+v", least, s)
	}
}

func TestNothingTravelsUnlessBothNodesAgree(t *testing.T) {
	t.Parallel()
	stranger, err := wire.NewIdentity()
	tt.Must(t, err)
	for name, c := range map[string]struct {
		spoil   func(*rig)
		want    string
		refusal wire.RefusalKind
	}{
		"the source expects another key":   {spoil: func(r *rig) { r.from.duty.Peer.Key = stranger.Key }, want: "broke"},
		"the standby expects another key":  {spoil: func(r *rig) { r.to.duty.Peer.Key = stranger.Key }, want: "broke"},
		"the source expects nobody":        {spoil: func(r *rig) { r.from.duty.Peer = wire.Peer{} }, want: "broke"},
		"the key is that of another group": {spoil: func(r *rig) { r.from.duty.Group = "other" }, want: "not been told of this standby"},
		"other epochs":                     {spoil: func(r *rig) { r.to.duty.Members[0].Proof.Epoch = 1 }, want: "not been told of the same volumes"},
		"the volume is ahead of the cluster": {spoil: func(r *rig) {
			tt.Must(r.t, volumedir.Update(r.from.place(r.t, "a"), func(m *wire.Metadata) { m.Epoch = 1 }))
		}, want: "ahead of the cluster", refusal: wire.Outdated},
		"the volume is behind the cluster": {spoil: func(r *rig) {
			r.from.duty.Members[0].Proof.Epoch, r.to.duty.Members[0].Proof.Epoch = 1, 1
		}, want: "is a copy from epoch 0", refusal: wire.Missing},
		"the standby is ahead of the cluster": {spoil: func(r *rig) {
			tt.Must(r.t, volumedir.Update(r.to.place(r.t, "a"), func(m *wire.Metadata) { m.Epoch = 1 }))
		}, want: "ahead of the cluster", refusal: wire.Outdated},
	} {
		t.Run(name, func(t *testing.T) {
			r := newQuickRig(t, "a")
			tt.Add(t, r.from.base, "a/secret")
			r.introduce()
			c.spoil(r)
			if problem := r.awaitProblem(c.want); problem.Refusal != c.refusal {
				t.Errorf("the problem is %+v", problem)
			}
			r.stop()
			tt.Want(t, r.to.path("a"))
		})
	}
}

func TestTheBandwidthHoldsAcrossSyncsAndMembers(t *testing.T) {
	t.Parallel()
	const bandwidth = 256 << 10
	r := newRigOn(t, inMemory(t), inMemory(t), "a", "b")
	r.from.duty.Bandwidth = bandwidth
	begun := time.Now()
	r.start()
	for round := range byte(3) {
		writeAt(t, r.from.path("a/table"), 0, noise(round, bandwidth/4))
		writeAt(t, r.from.path("b/table"), 0, noise(^round, bandwidth/4))
		r.awaitSync()
	}
	if received, took := r.to.network.received.Load(), time.Since(begun); float64(received) > bandwidth*(took.Seconds()+0.2) {
		t.Errorf("%d bytes have travelled in %s", received, took)
	}
}

func TestASlowSyncSpeedsUpAtOnce(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*wire.Duty){
		"without a limit": func(d *wire.Duty) { d.Bandwidth = 0 },
		"for a last sync": func(d *wire.Duty) { d.LastSync = "move" },
	} {
		t.Run(name, func(t *testing.T) {
			r := newQuickRig(t, "a")
			writeAt(t, r.from.path("a/table"), 0, noise(1, 4*mib))
			r.from.duty.Bandwidth = 16 << 10
			r.start()
			r.await("the first bytes", func(status) bool { return r.to.network.received.Load() > 4<<10 })
			change(&r.from.duty)
			r.await("the rest", func(s status) bool { return s.standby.Whole })
			r.wantEqual()
		})
	}
}

// mount has a process mount a directory, as a pod's does. It is for tests under WithMounts.
func mount(t *testing.T, dir string) (unmount func()) {
	t.Helper()
	at := t.TempDir()
	tt.Must(t, unix.Mount(dir, at, "", unix.MS_BIND, ""))
	return func() { tt.Must(t, unix.Unmount(at, unix.MNT_DETACH)) }
}

// newRigWithDisks is for tests under WithMounts.
func newRigWithDisks(t *testing.T, size string, volumes ...string) *rig {
	t.Helper()
	from, to := t.TempDir(), t.TempDir()
	tt.Disk(t, from, size)
	tt.Disk(t, to, size)
	return newRigOn(t, from, to, volumes...)
}

func TestTheLastSyncWaitsUntilNoProcessHasTheVolume(t *testing.T) {
	t.Parallel()
	tt.WithMounts(t, func(t *testing.T) {
		r := newRigWithDisks(t, "8m", "a", "b")
		r.from.duty.Interval = time.Hour
		unmount := mount(t, r.from.path("b"))
		r.start()
		r.await("the first sync", func(s status) bool { return s.source.CaughtUp })
		r.from.duty.LastSync = "first"
		r.awaitProblem("is in use")
		tt.Add(t, r.from.base, "a/last words", "b/last words")
		if done := r.assign().source.LastSync; done != "" {
			t.Errorf("the last sync %q is done already", done)
		}
		unmount()
		r.await("the last sync", func(s status) bool { return s.source.LastSync == "first" && s.source.Problem == wire.SyncProblem{} })
		r.wantEqual()

		tt.Add(t, r.from.base, "a/more")
		r.from.duty.LastSync = "second"
		r.await("another", func(s status) bool { return s.source.LastSync == "second" })
		r.wantEqual()
	})
}

func TestAStandbyThatIsMountedIsNotWrittenTo(t *testing.T) {
	t.Parallel()
	tt.WithMounts(t, func(t *testing.T) {
		r := newRigWithDisks(t, "8m", "a")
		s := r.connect()
		s.mustSync()
		unmount := mount(t, r.to.path("a"))
		tt.Add(t, r.from.base, "a/later")
		tt.WantError(t, s.refused(), "is in use")
		tt.WantError(t, r.connect().refused(), "is in use")
		tt.Want(t, r.to.path("a"))
		unmount()
		r.connect().mustSync()
		r.wantEqual()
	})
}

func TestAStandbyThatAPodWritesToIsGivenUpOnlyOnceThatHasEnded(t *testing.T) {
	t.Parallel()
	tt.WithMounts(t, func(t *testing.T) {
		r := newRigWithDisks(t, "8m", "a")
		r.connect().mustSync()
		unmount := mount(t, r.to.path("a"))
		tt.Add(t, r.to.base, "a/written")
		r.to.start(t)
		if problem := r.awaitProblem("is in use"); problem.Refusal != "" || r.assign().standby.Whole {
			t.Errorf("the standby says %+v", r.assign().standby)
		}
		r.to.stop()
		unmount()
		r.start()
		r.await("the refusal", func(s status) bool { return s.standby.Problem.Refusal == wire.Missing })
		tt.Want(t, r.to.path("a"), "written")
	})
}

// afterSwitchOver has the volume at epoch 3, and its earlier directory as it was left at epoch 2.
func afterSwitchOver(t *testing.T, vacated wire.Vacated) *rig {
	t.Helper()
	r := newQuickRig(t)
	r.from.add(t, "a", wire.Metadata{Standing: wire.Standing{Role: wire.Current, Epoch: 3}})
	r.to.add(t, "a", wire.Metadata{Standing: wire.Standing{Role: wire.Current, Epoch: 2}})
	r.to.duty.Members[0].Proof.Epoch, r.to.duty.Members[0].Vacated = 3, vacated
	writeAt(t, r.to.path("a/table"), 0, noise(1, 4*mib))
	writeAt(t, r.from.path("a/table"), 0, noise(1, 4*mib+10))
	return r
}

func TestAVacatedDirectoryBecomesTheStandbyOnceTheVolumeHasProvedItself(t *testing.T) {
	t.Parallel()
	r := afterSwitchOver(t, wire.Vacated{Epoch: 2, At: time.Now()})
	r.to.start(t)
	r.awaitProblem("has no helper")
	if m := r.to.metadata(t, "a"); m.Role != wire.Current || r.assign().standby.Whole {
		t.Errorf("without its source, it has become %+v", m.Standing)
	}
	r.start()
	r.awaitSync()
	r.wantEqual()
	if m, received := r.to.metadata(t, "a"), r.to.network.received.Load(); m.Role != wire.Standby || m.Epoch != 3 || received > mib/2 {
		t.Errorf("it is %+v after %d bytes", m.Standing, received)
	}
}

func TestAVacatedDirectoryKeepsWhatIsWrittenBeforeItsFirstSync(t *testing.T) {
	t.Parallel()
	r := afterSwitchOver(t, wire.Vacated{Epoch: 2, At: time.Now()})
	s := r.connect()
	_, err := s.begin(r.from.duty)
	tt.Must(t, err)
	tt.WantError(t, s.end(), "broke")
	tt.Add(t, r.to.base, "a/written")
	tt.WantError(t, r.connect().refused(), "kept as it is")
}

func TestAnEarlierVolumeIsOverwrittenOnlyIfItWasVacatedAtItsEpoch(t *testing.T) {
	t.Parallel()
	for name, vacated := range map[string]wire.Vacated{"failed over": {}, "promoted since": {Epoch: 1, At: time.Now()}} {
		t.Run(name, func(t *testing.T) {
			r := afterSwitchOver(t, vacated)
			was := r.to.describe(t)
			tt.WantError(t, r.connect().refused(), "current at epoch 2")
			if r.to.describe(t) != was || r.to.metadata(t, "a").Role != wire.Current {
				t.Error("it has been changed")
			}
		})
	}
}

func TestANewStandbyIsSeededFromTheLatestCopyOnItsNode(t *testing.T) {
	t.Parallel()
	r := newQuickRig(t)
	r.from.add(t, "a", wire.Metadata{Standing: wire.Standing{Role: wire.Current, Epoch: 2}})
	r.to.add(t, "a", wire.Metadata{Standing: wire.Standing{Role: wire.Standby, Epoch: 2}, UnfinishedCopy: true})
	writeAt(t, r.from.path("a/table"), 0, noise(1, 4*mib))
	for epoch, dir := range []string{"older", wire.ArchiveDir + "/a"} {
		tt.Add(t, r.to.base, dir+"/lost in the failover")
		writeAt(t, r.to.path(dir+"/table"), 0, noise(byte(epoch), 4*mib))
		place, err := volumedir.AtOrArchived(r.to.base, r.to.path(dir))
		tt.Must(t, errors.Join(err, volumedir.Adopt(place, wire.Metadata{PV: "pv-a", Standing: wire.Standing{Role: wire.Retired, Epoch: int64(epoch)}})))
	}
	writeAt(t, r.from.path("a/table"), mib, []byte("since the failover"))
	retired := describe(t, r.to.path(wire.ArchiveDir))
	r.to.start(t)
	if r.awaitProblem("has no helper"); r.assign().standby.Whole || !strings.Contains(r.to.log.String(), "filled") {
		t.Errorf("the seeded standby says %+v", r.assign().standby)
	}
	r.start()
	r.awaitSync()
	r.wantEqual()
	if received := r.to.network.received.Load(); received > mib/2 || describe(t, r.to.path(wire.ArchiveDir)) != retired {
		t.Errorf("%d bytes have travelled, or the retired copy has changed", received)
	}
}

func TestNothingThatWasPutAsideOutlastsItsDuty(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	killed, err := aside.New(r.from.base, "pv-gone")
	tt.Must(t, err)
	killed.Close()
	r.from.start(t)
	isTidy := func(status) bool {
		_, err := os.Stat(r.from.path(wire.SnapshotDir))
		return os.IsNotExist(err)
	}
	r.await("the sweep", isTidy)
	r.start()
	r.awaitSync()
	r.from.duty = wire.Duty{Group: "other"}
	r.await("the removal of the stage", isTidy)
}

func TestAMachineIsReachedAlsoIfNothingListens(t *testing.T) {
	t.Parallel()
	r := newQuickRig(t)
	r.introduce()
	address := r.from.network.address
	reached := func(status) bool { return r.to.agent.Reaches([]string{"no port", address}) }
	r.await("the helper", reached)
	r.from.stop()
	r.await("its machine", reached)
	if r.to.agent.Reaches([]string{"no port"}) || r.to.agent.Reaches(nil) {
		t.Error("nothing has been reached")
	}
}
