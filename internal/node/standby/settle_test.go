//go:build linux

package standby

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"local-path-provisioner/internal/api/wire"
	tt "local-path-provisioner/internal/node/fstree/treetest"
	"local-path-provisioner/internal/node/volumedir"
)

func (h *host) journalFiles(t *testing.T) []string {
	t.Helper()
	files, err := filepath.Glob(h.base + "/" + wire.MetadataDir + "/*/*.standby.journal.*")
	tt.Must(t, err)
	return files
}

// outage is a sync of three passes, during which the standby's node may have lost its power.
type outage struct {
	*rig
	power         *power
	before, after string
	// acknowledged says that the source has been told of the commit.
	acknowledged bool
}

func (r *rig) syncUntil(seed uint64, calls, cached int) outage {
	r.t.Helper()
	o, workload := outage{rig: r, power: newPower(r.t, seed)}, newScribbler(r.t, seed)
	change := func() { workload.changeAll(r.from) }
	for range 3 {
		change()
	}
	s := r.connectOn(o.power.run)
	s.mustSync()
	o.before = r.from.describe(r.t)
	o.power.cutAfter(calls, cached)
	_, err := s.syncAround(change, change, change)
	if ended := s.end(); err != nil && !o.power.wasCut() {
		r.t.Fatal(errors.Join(err, ended))
	}
	o.after, o.acknowledged = r.from.describe(r.t), err == nil
	return o
}

// committed counts the members whose metadata has the sync that is in a journal.
func (o outage) committed(volumes []string) (members int) {
	for _, volume := range volumes {
		if files, _ := filepath.Glob(o.to.base + "/" + wire.MetadataDir + "/*/*." + o.to.metadata(o.t, volume).Sync + ".*"); len(files) > 0 {
			members++
		}
	}
	return members
}

// restart settles the members in any order, through more power cuts. It reports whether they then have the new instant.
func (o outage) restart(dice scribbler, volumes []string) bool {
	o.t.Helper()
	if o.committed(volumes) == 0 {
		for _, file := range o.to.journalFiles(o.t) {
			tt.Must(o.t, os.Truncate(file, dice.Int64N(tt.Stat(o.t, file).Size+1)))
		}
	}
	for range 4 {
		o.power.cutAfter(dice.IntN(60), dice.IntN(2)*30)
		place := o.to.place(o.t, volumes[dice.IntN(len(volumes))])
		err := o.power.run(func() error { return settle(place) })
		if !o.power.wasCut() {
			tt.Must(o.t, err)
		}
	}
	got := o.settled()
	if got != o.after && (got != o.before || o.acknowledged) {
		o.t.Fatalf("the standby is\n%s\nwas\n%s\nand was to become\n%s", got, o.before, o.after)
	}
	first := o.to.metadata(o.t, volumes[0])
	for _, volume := range volumes {
		if m := o.to.metadata(o.t, volume); m.Standing != first.Standing || m.Partial() {
			o.t.Errorf("%s has %+v, and the first member %+v", volume, m.Standing, first.Standing)
		}
	}
	if left := o.to.journalFiles(o.t); len(left) > 0 {
		o.t.Errorf("%q stay", left)
	}
	return got == o.after
}

func TestAPowerCutAtAnyPointLeavesTheGroupAtOneInstant(t *testing.T) {
	t.Parallel()
	volumes := []string{"a", "b", "c"}
	seen := map[string]int{}
	// The first calls write the journals and commit them. Each try has other changes.
	for seed, calls := uint64(0), 0; calls < 250 && !t.Failed(); seed++ {
		t.Run(fmt.Sprintf("seed %d after %d calls", seed, calls), func(t *testing.T) {
			dice := newScribbler(t, ^seed)
			o := newQuickRig(t, volumes...).syncUntil(seed, calls, dice.IntN(2)*30)
			if n := o.committed(volumes); n > 0 && n < len(volumes) {
				seen["between two commits"]++
			}
			seen[fmt.Sprint("new: ", o.restart(dice, volumes))]++
			o.connect().mustSync()
			o.wantEqual()
			if calls++; calls > 20 {
				calls += dice.IntN(12)
			}
		})
		if len(seen) == 0 && !t.Failed() {
			t.SkipNow()
		}
	}
	if len(seen) != 3 {
		t.Errorf("the tries have come only to %v", seen)
	}
}

// betweenCommits returns a group of which only the first member has committed its last sync. The second is on another disk if that is given.
func betweenCommits(t *testing.T, otherDisk string) outage {
	t.Helper()
	for calls := range 20 {
		r := newQuickRig(t, "a")
		r.from.add(t, "b", wire.Metadata{})
		own := r.to.base
		if otherDisk != "" {
			r.to.base = filepath.Join(otherDisk, fmt.Sprint(calls))
		}
		r.to.add(t, "b", wire.Metadata{Standing: wire.Standing{Role: wire.Standby}, UnfinishedCopy: true})
		second := r.to.place(t, "b")
		r.to.base = own
		o := r.syncUntil(1, calls, 0)
		if m, _ := volumedir.Metadata(second); m.Sync != r.to.metadata(t, "a").Sync {
			return o
		}
	}
	t.Fatal("no power cut has come between the commits")
	return outage{}
}

func settle(place volumedir.Place) error {
	release, err := Settle(place, "/")
	if err == nil {
		release()
	}
	return err
}

func TestAMemberFollowsOneThatHasLeftItsPlace(t *testing.T) {
	t.Parallel()
	for name, leave := range map[string]func(t *testing.T, o outage) error{
		"archived": func(t *testing.T, o outage) error {
			archive, err := volumedir.AtOrArchived(o.to.base, o.to.path(wire.ArchiveDir+"/a"))
			tt.Must(t, err)
			_, err = volumedir.Retire(o.to.place(t, "a"), archive)
			return err
		},
		"restored": func(t *testing.T, o outage) error {
			restored := wire.Metadata{PV: "restored", Standing: wire.Standing{Sync: o.to.metadata(t, "a").Sync}}
			return errors.Join(volumedir.RestoreOrphan(o.to.place(t, "a"), restored), volumedir.Disown(o.to.place(t, "a")))
		},
	} {
		t.Run(name, func(t *testing.T) {
			o := betweenCommits(t, "")
			first := o.to.metadata(t, "a")
			tt.Must(t, settle(o.to.place(t, "a")))
			tt.Must(t, leave(t, o))
			tt.Must(t, settle(o.to.place(t, "b")))
			if got := o.to.metadata(t, "b"); got.Standing != first.Standing || describe(t, o.to.path("b")) != describe(t, o.from.path("b")) {
				t.Errorf("the second member has %+v, and the first had %+v", got.Standing, first.Standing)
			}
		})
	}
}

func TestAMemberDoesNotDecideWhileAnothersDiskIsAway(t *testing.T) {
	t.Parallel()
	o := betweenCommits(t, quickDir(t))
	second := newHost(t, o.to.duty.Members[1].Base)
	tt.Must(t, os.Rename(o.to.base, o.to.base+".away"))
	err := settle(second.place(t, "b"))
	tt.Must(t, os.Rename(o.to.base+".away", o.to.base))
	files := second.journalFiles(t)
	tt.WantError(t, err, "mount that disk", files[len(files)-1])

	tt.Must(t, errors.Join(settle(second.place(t, "b")), settle(o.to.place(t, "a"))))
	if got := o.to.describe(t); got != o.after {
		t.Errorf("the standby is\n%s\nand should be\n%s", got, o.after)
	}
}

func TestADamagedJournalIsNeverPromotedAndTheNextSyncReplacesIt(t *testing.T) {
	t.Parallel()
	o := betweenCommits(t, "")
	pass := slices.Min(o.to.journalFiles(t))
	writeAt(t, pass, tt.Stat(t, pass).Size/2, []byte("damage"))
	tt.WantError(t, settle(o.to.place(t, "a")), "the journal is damaged")
	o.connect().mustSync()
	o.wantEqual()
}

func TestAFirstFillThatIsCutShortIsNotWhole(t *testing.T) {
	t.Parallel()
	r := newQuickRig(t, "a")
	writeAt(t, r.from.path("a/table"), 0, noise(1, 2*mib))
	r.to.network.breakAt.Store(mib)
	s := r.connect()
	tt.WantError(t, s.refused(), "broke")
	if !r.to.metadata(t, "a").Partial() || s.standby.report().Whole {
		t.Error("the standby counts as whole")
	}
}
