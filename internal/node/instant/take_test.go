//go:build linux

package instant

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/aside"
	"local-path-provisioner/internal/node/changes"
	"local-path-provisioner/internal/node/freezer"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

// pair is two volumes, and a workload that stores to a mapped page of each.
type pair struct {
	*workload
	base    string
	volumes []*Volume
	// atFreeze describes the volumes as the last pause began.
	atFreeze [2]string
}

var pairNames = []string{"data", "wal"}

func newPair(t *testing.T, base string) *pair {
	t.Helper()
	tt.Add(t, base, "data/still", "wal/")
	p := &pair{base: base}
	data, wal := mapFile(t, base+"/data/table", 1<<20), mapFile(t, base+"/wal/log", 4<<10)
	p.workload = &workload{
		write:    func() { data[9]++; wal[9]++ },
		onFreeze: func() { p.atFreeze = [2]string{describe(t, base+"/data"), describe(t, base+"/wal")} },
	}
	p.write()
	p.volumes = []*Volume{openVolume(t, base, "data"), openVolume(t, base, "wal")}
	return p
}

// copies has one of each kind.
func (p *pair) copies(t *testing.T, to string) []Copy {
	t.Helper()
	return []Copy{busy{newLocal(t, p.volumes[0], to+"/data"), p.workload}, busy{newRemote(t, p.volumes[1], to+"/wal"), p.workload}}
}

func (p *pair) wantInstant(t *testing.T, to string) {
	t.Helper()
	for i, name := range pairNames {
		wantTree(t, to+"/"+name, p.atFreeze[i])
	}
}

func wantMoment(t *testing.T, got wire.Moment, err error, want wire.Consistency, cause string) {
	t.Helper()
	if err != nil || got.Consistency != want || !strings.Contains(got.Cause, cause) || (got.PausedFor > 0) != (want == wire.Paused) {
		t.Fatalf("got %+v and %v, want %q with the cause %q", got, err, want, cause)
	}
}

// onEachKind also runs the test as on a filesystem that shows no changes.
func onEachKind(t *testing.T, test func(t *testing.T, p *pair, to string)) {
	t.Helper()
	for name, trusted := range map[string]bool{"this filesystem": true, "one without signs": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPair(t, t.TempDir())
			for _, v := range p.volumes {
				if !trusted {
					v.Signs = changes.Signs{}
				}
			}
			test(t, p, t.TempDir())
		})
	}
}

func TestNothingIsPausedIfNothingChanges(t *testing.T) {
	onEachKind(t, func(t *testing.T, p *pair, to string) {
		p.write = func() {}
		moment, err := Take(p.copies(t, to), p.pauser())
		if wantMoment(t, moment, err, wire.Unchanged, ""); p.pauses > 0 {
			t.Error("the workload was paused")
		}
		p.onFreeze()
		p.wantInstant(t, to)
	})
}

func TestABusyGroupIsCopiedAsItWasInOnePause(t *testing.T) {
	onEachKind(t, func(t *testing.T, p *pair, to string) {
		moment, err := Take(p.copies(t, to), p.pauser())
		if wantMoment(t, moment, err, wire.Paused, ""); p.pauses != 1 {
			t.Errorf("it took %d pauses", p.pauses)
		}
		p.wantInstant(t, to)
	})
}

func TestWithoutAPauseAStoreThroughMmapIsNeverMissed(t *testing.T) {
	onEachKind(t, func(t *testing.T, p *pair, to string) {
		pauser := p.pauser()
		pauser.Forbidden = "it is not allowed"
		moment, err := Take(p.copies(t, to), pauser)
		if wantMoment(t, moment, err, wire.Changed, "it is not allowed"); p.pauses > 0 {
			t.Error("the workload was paused")
		}
		time.Sleep(p.volumes[0].Signs.SettlesIn(changes.Now()))
		view := Direct(p.volumes, "the cause")
		wantMoment(t, unpack(t, view, to+"/idle-data", to+"/idle-wal"), nil, wire.Unchanged, "")
		witness, err := newLocal(t, p.volumes[1], to+"/again").CatchUp()
		tt.Must(t, err)
		p.write()
		if holds, err := witness.Holds(); holds || err != nil {
			t.Errorf("a second store to a page was missed: %v", err)
		}
	})
}

func TestAWriterThatIsNotFrozenSpoilsTheCopy(t *testing.T) {
	onEachKind(t, func(t *testing.T, p *pair, to string) {
		p.duringPause = p.write
		moment, err := Take(p.copies(t, to), p.pauser())
		if wantMoment(t, moment, err, wire.Changed, "although the volume's pods were paused"); p.pauses != maxPauses {
			t.Errorf("it tried %d pauses", p.pauses)
		}
	})
}

func TestAPauseThatDidNotHoldIsTriedAgainAndThenReported(t *testing.T) {
	for cause, verdict := range map[string]error{wire.AnnMaxPause: freezer.ErrTooLong, "thawed a pod": freezer.ErrThawed} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			p, to := newPair(t, t.TempDir()), t.TempDir()
			copies := p.copies(t, to)
			p.verdicts = []error{verdict, verdict, verdict, verdict}
			moment, err := Take(copies, p.pauser())
			wantMoment(t, moment, err, wire.Changed, cause)
			moment, err = Take(copies, p.pauser())
			wantMoment(t, moment, err, wire.Paused, "")
			p.wantInstant(t, to)
		})
	}
}

// keepWriting is the workload of a staged copy, whose passes a test cannot get between.
func (p *pair) keepWriting(t *testing.T) Pauser {
	t.Helper()
	running, write := make(chan bool), p.write
	go func() {
		for on, open := true, true; open; {
			select {
			case on, open = <-running:
			case <-time.After(100 * time.Microsecond):
				if on {
					write()
				}
			}
		}
	}()
	t.Cleanup(func() { close(running) })
	note := p.onFreeze
	p.onFreeze, p.write = func() { running <- false; note() }, func() { running <- true }
	return p.pauser()
}

func TestAStagedCopyStaysAsItWasAndLeavesNothing(t *testing.T) {
	p, to := newPair(t, t.TempDir()), t.TempDir()
	if aside.SpaceOf(open(t, p.base)).Spare() < 1<<30 {
		t.Skip("the disk is nearly full")
	}
	view, err := Stage(p.volumes, p.keepWriting(t))
	tt.Must(t, err)
	if moment := unpack(t, view, to+"/data", to+"/wal"); moment.Consistency == wire.Paused {
		p.wantInstant(t, to)
	} else if moment.Consistency != wire.Unchanged {
		// On a busy machine the writer may not get to run.
		t.Errorf("got %+v", moment)
	}
	tt.Must(t, view.Close())
	tt.Want(t, p.base, "data/still", "data/table", "wal/log")
}

func TestDormantFilesAreBorrowedAndSpoilTheCopyOnlyIfTheyChange(t *testing.T) {
	for name, test := range map[string]struct {
		meanwhile func(path string) error
		want      wire.Consistency
	}{
		"left alone": {func(string) error { return nil }, wire.Unchanged},
		"rewritten":  {func(path string) error { return os.WriteFile(path, noise(2, 1<<20), 0o600) }, wire.Changed},
		"removed":    {os.Remove, wire.Changed},
	} {
		t.Run(name, func(t *testing.T) {
			base := tt.New(t, "volume/dir/small", "volume/z")
			tt.Must(t, os.WriteFile(base+"/volume/dir/dormant", noise(1, 1<<20), 0o600))
			v, before := openVolume(t, base, "volume"), describe(t, base+"/volume")
			if !v.Signs.Times || aside.SpaceOf(v.base).Spare() < 1<<30 {
				t.Skip("nothing is borrowed on this disk")
			}
			// As a volume on ext4 would be that is too large to be staged whole, two days on.
			time.Sleep(2 * settles)
			v.Signs.Reflinks, v.opened = false, v.opened.Add(48*time.Hour)
			v.Size.Bytes, v.dormant[0] = v.Size.Bytes+stagedWholeUpTo, stagedWholeUpTo
			view, err := Stage([]*Volume{v}, Pauser{})
			tt.Must(t, err)
			defer view.Close()
			if bytes := aside.Bytes(t.Context(), base); bytes >= 1<<20 {
				t.Errorf("%d bytes were put aside", bytes)
			}
			tt.Must(t, errors.Join(test.meanwhile(base+"/volume/dir/dormant"), os.WriteFile(base+"/volume/z", []byte("later"), 0o600)))
			wantMoment(t, unpack(t, view, base+"/copy"), nil, test.want, "")
			if test.want == wire.Unchanged {
				wantTree(t, base+"/copy", before)
			}
		})
	}
}

func TestWhatIsPutAsideNeverFillsADisk(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		base, to := t.TempDir(), t.TempDir()
		tt.Disk(t, base, "4m")
		p := newPair(t, base)
		view, err := Stage(p.volumes, Pauser{})
		tt.Must(t, errors.Join(err, view.CheckSpace()))
		tt.Must(t, os.WriteFile(base+"/filler", make([]byte, 2<<20-100<<10), 0o600))
		tt.WantError(t, view.CheckSpace(), "filling up")
		tt.Must(t, view.Close())

		if _, err := Stage(p.volumes, Pauser{}); !errors.Is(err, ErrNotStaged) {
			t.Errorf("a second copy does not fit, and staging ended with %v", err)
		}
		tt.Want(t, base, "data/still", "data/table", "wal/log", "filler")

		seed := byte(0)
		p.write = func() {
			seed++
			tt.Must(t, os.WriteFile(base+"/data/table", noise(seed, 1<<20), 0o644))
		}
		moment, err := Take([]Copy{busy{newRemote(t, p.volumes[0], to), p.workload}}, p.pauser())
		wantMoment(t, moment, err, wire.Changed, "could not be put aside")
	})
}
