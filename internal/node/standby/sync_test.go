//go:build linux

package standby

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/changes"
	tt "local-path-provisioner/internal/node/fstree/treetest"
	"local-path-provisioner/internal/node/volumedir"
)

// On XFS and btrfs this reads only what the stage says it has written.
func TestManySyncsOnOneConnectionMissNoChange(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r, workload := newQuickRig(t, "a", "b"), newScribbler(t, seed)
			change := func() { workload.changeAll(r.from) }
			s := r.connect()
			for round := range 25 {
				if round%4 == 3 {
					s.giveUpAfter(change)
				}
				_, err := s.syncAround([]func(){change, change, change}[workload.IntN(3):]...)
				tt.Must(t, err)
				r.wantEqual()
			}
		})
	}
}

// giveUpAfter makes a sync that comes to no instant, and so must leave the standby as it was.
func (s *session) giveUpAfter(change func()) {
	s.t.Helper()
	before := s.settled()
	change()
	o, err := s.begin(s.from.duty)
	tt.Must(s.t, err)
	for _, c := range s.follow(o) {
		_, err := c.CatchUp()
		tt.Must(s.t, err)
	}
	_, err = s.abort(o)
	tt.Must(s.t, err)
	s.wantStandby(before)
}

// bytesRead counts those of the whole process, so a test that calls it must not be parallel.
func bytesRead(t *testing.T) (bytes int64) {
	t.Helper()
	text, err := os.ReadFile("/proc/self/io")
	if err != nil {
		t.Skipf("the kernel does not count reads: %v", err)
	}
	_, err = fmt.Sscanf(string(text), "rchar: %d", &bytes)
	tt.Must(t, err)
	return bytes
}

func TestASyncCostsWhatHasChanged(t *testing.T) {
	r := newRigOn(t, t.TempDir(), quickDir(t), "a")
	writeAt(t, r.from.path("a/cold"), 0, noise(1, 8*mib))
	writeAt(t, r.from.path("a/hot"), 0, noise(2, 8*mib))
	s := r.connect()
	s.untilIdle()
	for _, offset := range []int64{0, mib + 8192, 5 * mib} {
		writeAt(t, r.from.path("a/hot"), offset, noise(3, 8192))
	}
	read, received := bytesRead(t), r.to.network.received.Load()
	sent := s.mustSync()
	read, received = bytesRead(t)-read, r.to.network.received.Load()-received
	if sent != 3*16<<10 || received > 2*sent {
		t.Errorf("three blocks have changed, %d bytes differ and %d have travelled", sent, received)
	}
	if s.staged() && read > mib || s.members[0].volume.Signs.Times && read > 9*mib {
		t.Errorf("%d bytes were read, with a stage: %t", read, s.staged())
	}
	r.wantEqual()
}

func TestAnIdleSyncReadsAndWritesNearlyNothing(t *testing.T) {
	const syncs = 20
	r := newRigOn(t, t.TempDir(), quickDir(t), "a")
	writeAt(t, r.from.path("a/table"), 0, noise(1, 4*mib))
	s := r.connect()
	if !s.members[0].volume.Signs.Times {
		t.Skip("this filesystem shows a change only to a reader")
	}
	s.untilIdle()
	file := r.to.path(wire.MetadataDir + "/a/pv-a.json")
	changed := func() [2]unix.Timespec {
		return [2]unix.Timespec{tt.Stat(t, file).Ctim, tt.Stat(t, r.to.path("a")).Ctim}
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	was, read, received, begun := changed(), bytesRead(t), r.to.network.received.Load(), time.Now()
	for range syncs {
		_, err := s.sync(t.Context(), r.from.duty)
		tt.Must(t, err)
	}
	runtime.ReadMemStats(&after)
	read, received, allocated := (bytesRead(t)-read)/syncs, (r.to.network.received.Load()-received)/syncs, (after.TotalAlloc-before.TotalAlloc)/syncs
	if read > 8<<10 || received > 100 || allocated > 512<<10 || changed() != was {
		t.Errorf("each has read %d bytes, sent %d and allocated %d; the standby was written to: %t", read, received, allocated, changed() != was)
	}
	if m, err := volumedir.StandbyMetadata(r.to.place(t, "a")); err != nil || m.ReadAt.Before(begun) {
		t.Errorf("by its disk, the standby is from %s: %v", m.ReadAt, err)
	}
}

func TestAStandbyThatIsNotAsItWasLeftIsComparedAgain(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		touch      func(t *testing.T, h *host)
		staysWhole bool
	}{
		"a new mode": {touch: func(t *testing.T, h *host) { tt.Must(t, os.Chmod(h.path("a/table"), 0o600)) }, staysWhole: true},
		"a removal that was cut short": {touch: func(t *testing.T, h *host) {
			tt.Must(t, errors.Join(volumedir.MarkPartial(h.place(t, "a")), os.Remove(h.path("a/table"))))
		}},
		"removed and made anew": {touch: func(t *testing.T, h *host) {
			tt.Must(t, volumedir.Delete(h.place(t, "a")))
			h.duty.Members = nil
			h.add(t, "a", wire.Metadata{Standing: wire.Standing{Role: wire.Standby}, UnfinishedCopy: true})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newQuickRig(t, "a")
			tt.Add(t, r.from.base, "a/table")
			s := r.connect()
			s.mustSync()
			changes.AwaitTick()
			c.touch(t, r.to)
			tt.WantError(t, s.refused(), "something else has changed the standby")
			if whole := !r.to.metadata(t, "a").Partial(); whole != c.staysWhole || s.standby.report().Whole != whole {
				t.Errorf("whole by its disk: %t, and its helper says %+v", whole, s.standby.report())
			}
			r.connect().mustSync()
			r.wantEqual()
		})
	}
}

func TestWhatAPodHasWrittenToAStandbyIsKept(t *testing.T) {
	t.Parallel()
	for name, find := range map[string]func(s *session) (*receiving, error){
		"by the next sync": func(s *session) (*receiving, error) { return s.standby, s.refused() },
		"by a new connection": func(s *session) (*receiving, error) {
			_ = s.end()
			again := s.connect()
			return again.standby, again.refused()
		},
		"without a sync, a minute later": func(s *session) (*receiving, error) {
			_ = s.end()
			s.standby.checkedAt = time.Now().Add(-checkOutlinesEvery)
			return s.standby, s.standby.look()
		},
	} {
		for _, file := range []string{"table", "new"} {
			t.Run(file+" "+name, func(t *testing.T) {
				r := newQuickRig(t, "a", "b")
				tt.Add(t, r.from.base, "b/table")
				s := r.connect()
				s.mustSync()
				changes.AwaitTick()
				writeAt(t, r.to.path("b/"+file), 0, []byte("x"))
				written := r.to.describe(t)
				found, err := find(s)
				tt.WantError(t, err, r.to.path("b"), "kept as it is")
				if refusal, _ := errors.AsType[wire.RefusalError](err); refusal.Kind != wire.Missing || found.report().Whole || r.to.metadata(t, "b").Partial() {
					t.Errorf("the refusal is %q, and the standby says %+v", refusal.Kind, found.report())
				}
				r.wantStandby(written)
			})
		}
	}
}

func TestNoSyncWritesToADirectoryThatIsNotItsStandby(t *testing.T) {
	t.Parallel()
	as := func(standing wire.Standing) func(*testing.T, volumedir.Place) {
		return func(t *testing.T, p volumedir.Place) {
			tt.Must(t, volumedir.Update(p, func(m *wire.Metadata) { m.Standing, m.UnfinishedCopy = standing, false }))
		}
	}
	for name, c := range map[string]struct {
		turn func(*testing.T, volumedir.Place)
		want string
	}{
		"promoted":                {as(wire.Standing{Role: wire.Current, Epoch: 1}), "ahead of the cluster"},
		"of a later epoch":        {as(wire.Standing{Role: wire.Standby, Epoch: 1, ReadAt: time.Now()}), "ahead of the cluster"},
		"the volume":              {as(wire.Standing{}), "another copy"},
		"retired":                 {as(wire.Standing{Role: wire.Retired}), "another copy"},
		"without its file":        {func(t *testing.T, p volumedir.Place) { tt.Must(t, volumedir.Disown(p)) }, "metadata file"},
		"given to another volume": {func(t *testing.T, p volumedir.Place) { tt.Must(t, volumedir.Adopt(p, wire.Metadata{PV: "other"})) }, wire.OtherVolume},
	} {
		t.Run(name, func(t *testing.T) {
			r := newQuickRig(t, "a")
			s := r.connect()
			s.mustSync()
			c.turn(t, r.to.place(t, "a"))
			tt.Add(t, r.from.base, "a/later")
			tt.WantError(t, s.refused(), c.want)
			tt.WantError(t, r.connect().refused(), c.want)
			tt.Want(t, r.to.path("a"))
		})
	}
}

func TestAVolumeThatIsRemovedDuringASyncDoesNotEmptyItsStandby(t *testing.T) {
	t.Parallel()
	r := newQuickRig(t, "a")
	tt.Add(t, r.from.base, "a/table")
	s := r.connect()
	s.mustSync()
	_, err := s.syncAround(func() { tt.Must(t, os.RemoveAll(r.from.path("a"))) })
	tt.WantError(t, err, "removed")
	tt.WantError(t, s.end(), "broke")
	r.settled()
	tt.Want(t, r.to.path("a"), "table")
}

func TestGroupsThatHaveJoinedAreWholeOnlyAfterASyncOfBoth(t *testing.T) {
	t.Parallel()
	r := newQuickRig(t, "a", "b")
	from, to := r.from.duty.Members, r.to.duty.Members
	for i := range from {
		r.from.duty.Members, r.to.duty.Members = from[i:i+1], to[i:i+1]
		r.connect().mustSync()
	}
	r.from.duty.Members, r.to.duty.Members = from, to
	looking := &receiving{standby: newStandby(&r.to.Node, r.to.duty)}
	for _, want := range []bool{false, true} {
		if err := looking.look(); err != nil || looking.report().Whole != want {
			t.Errorf("the standby is %+v: %v", looking.report(), err)
		}
		r.connect().mustSync()
	}
}

func TestTheAuditFindsWhatNoTimeShows(t *testing.T) {
	t.Parallel()
	r := newRigOn(t, t.TempDir(), quickDir(t), "a")
	writeAt(t, r.from.path("a/table"), 0, noise(1, mib))
	s := r.connect()
	at := s.untilIdle().At
	audit := func(instant time.Time) error {
		s.members[0].dueAt = time.Time{}
		return s.checkSample(instant)
	}
	tt.Must(t, audit(at))

	writeAt(t, r.to.path("a/table"), 500_000, []byte("rot"))
	tt.Must(t, s.checkSample(at))
	tt.WantError(t, audit(at), `"table"`, "check the standby's disk")
	writeAt(t, r.to.path("a/table"), 0, noise(1, mib))

	writeAt(t, r.from.path("a/table"), 500_000, []byte("new"))
	tt.Must(t, audit(at))
	if s.members[0].volume.Signs.Times {
		// To a sync that claims to be later, that write has left no sign.
		tt.WantError(t, audit(time.Now().Add(time.Minute)), `"table"`, "check the volume's disk")
	}
}
