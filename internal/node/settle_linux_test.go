package node

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"local-path-provisioner/internal/api/wire"
	tt "local-path-provisioner/internal/node/fstree/treetest"
	"local-path-provisioner/internal/node/volumedir"
)

var instantOfStandby = time.Date(2025, 1, 2, 3, 4, 5, 0, time.UTC)

// standbyAt makes the standby v, with the journal of a sync that was not committed, and returns a request for it.
func standbyAt(t *testing.T, base string, whole bool) (wire.Request, volumedir.Place) {
	t.Helper()
	request := volumeAt(base, "v", "pv")
	request.Metadata.Role, request.Metadata.UnfinishedCopy, request.RequireEmpty = wire.Standby, true, true
	do(t, request, wire.Prepare, wire.Create)
	place, err := volumedir.At(base, request.Path)
	tt.Must(t, err)
	place = place.For(volumedir.Owner{PV: "pv"})
	tt.Add(t, base, "v/data")
	if whole {
		tt.Add(t, base, wire.MetadataDir+"/v/pv.standby.journal.NEXT.0000", wire.MetadataDir+"/v/pv.standby.outline")
		tt.Must(t, volumedir.Update(place, func(m *wire.Metadata) { m.Sync, m.ReadAt = "LAST", instantOfStandby.Add(-time.Hour) }))
		tt.Must(t, volumedir.Confirm(place, instantOfStandby))
	}
	request = volumeAt(base, "v", "pv")
	request.Settle = true
	return request, place
}

func promotion(r *wire.Request) {
	r.Metadata.Standing, r.Promotion = wire.Standing{Role: wire.Current, Epoch: 1, Move: "m"}, &wire.Promotion{Chosen: true, Standby: true}
}

func restoration(r *wire.Request) { r.Owner, r.Metadata.PV = "", "new" }

// stepsOnAStandby end its life, each in its own way.
var stepsOnAStandby = map[string]struct {
	verb wire.Verb
	ask  func(*wire.Request)
	// dir and pv are where the data is afterwards, if anywhere.
	dir, pv string
	want    wire.Standing
}{
	"promote": {wire.Promote, promotion, "v", "pv", wire.Standing{Role: wire.Current, Epoch: 1, Move: "m", ReadAt: instantOfStandby, Sync: "LAST"}},
	"adopt":   {wire.Adopt, restoration, "v", "new", wire.Standing{Sync: "LAST"}},
	"restore elsewhere": {wire.Move, func(r *wire.Request) {
		restoration(r)
		r.Target = r.Base + "/w"
	}, "w", "new", wire.Standing{Sync: "LAST"}},
	"retire": {wire.Move, func(r *wire.Request) { r.Metadata, r.Spare, r.Target = nil, true, r.Base+"/.archive/v" },
		".archive/v", "pv", wire.Standing{Role: wire.Retired, ReadAt: instantOfStandby, RetiredAt: instantOfStandby, Sync: "LAST"}},
	"archive": {wire.Move, func(r *wire.Request) { r.Metadata, r.Target = nil, r.Base+"/.archive/v" },
		".archive/v", "pv", wire.Standing{Role: wire.Standby, ReadAt: instantOfStandby, Sync: "LAST"}},
	"remove": {verb: wire.Remove, ask: func(r *wire.Request) { r.Spare = true }},
}

// inBackground starts a step while the test has the standby's lock, and returns once the step waits for that.
func inBackground(t *testing.T, verb wire.Verb, request wire.Request) <-chan error {
	t.Helper()
	opened := func() (count int) {
		links, _ := filepath.Glob("/proc/self/fd/*")
		for _, link := range links {
			if target, _ := os.Readlink(link); target == request.Path {
				count++
			}
		}
		return count
	}
	before, ended := opened(), make(chan error, 1)
	go func() { ended <- try(t, verb, request) }()
	// Before it waits, a step has the directory open only for a moment.
	for seen := 0; seen < 50; time.Sleep(time.Millisecond) {
		if len(ended) > 0 {
			t.Fatalf("the step has not waited for the sync: %v", <-ended)
		}
		if seen++; opened() == before {
			seen = 0
		}
	}
	return ended
}

func TestAStepOnAStandbyWaitsForItsSyncAndLeavesNothingOfItsJournal(t *testing.T) {
	for name, c := range stepsOnAStandby {
		t.Run(name, func(t *testing.T) {
			base := t.TempDir()
			request, place := standbyAt(t, base, true)
			c.ask(&request)
			syncing, err := volumedir.Lock(place, nil)
			tt.Must(t, err)
			defer syncing.Close()
			ended := inBackground(t, c.verb, request)
			tt.Want(t, base+"/v", "data")
			syncing.Close()
			tt.Must(t, <-ended)
			if _, err := volumedir.StandbyMetadata(place); err == nil {
				t.Error("the next sync would go on")
			}
			if c.dir == "" {
				tt.Want(t, base)
				return
			}
			tt.Want(t, base, c.dir+"/data", fileOf(c.dir, c.pv))
			if got := readMetadata(t, base+"/"+fileOf(c.dir, c.pv)).Standing; got != c.want {
				t.Errorf("it is %+v, want %+v", got, c.want)
			}
		})
	}
}

func TestARemovalThatHasWaitedSparesWhatTheStandbyHasBecome(t *testing.T) {
	for dir, change := range map[string]func(volumedir.Place) error{
		"v": func(p volumedir.Place) error {
			return volumedir.Promote(p, wire.Metadata{PV: "pv", Standing: wire.Standing{Role: wire.Current, Epoch: 1}}, wire.Promotion{Chosen: true})
		},
		"restored": func(p volumedir.Place) error {
			to, err := volumedir.At(p.Base(), p.Base()+"/restored")
			return errors.Join(err, volumedir.Restore(p, to, wire.Metadata{PV: "pv"}))
		},
	} {
		t.Run(dir, func(t *testing.T) {
			base := t.TempDir()
			request, place := standbyAt(t, base, true)
			request.Spare = true
			held, err := volumedir.Lock(place, nil)
			tt.Must(t, err)
			defer held.Close()
			ended := inBackground(t, wire.Remove, request)
			tt.Must(t, change(place))
			held.Close()
			if err := <-ended; err == nil || fileAt(t, base, dir).Partial() {
				t.Errorf("the removal gives %v, and leaves %+v", err, fileAt(t, base, dir))
			}
			tt.Want(t, base+"/"+dir, "data")
		})
	}
}

func TestOnlyAWholeAndSettledStandbyBecomesAVolume(t *testing.T) {
	for _, name := range []string{"promote", "adopt", "restore elsewhere"} {
		for want, spoil := range map[string]func(*testing.T, *wire.Request, volumedir.Place){
			"only a part of the volume": func(t *testing.T, _ *wire.Request, p volumedir.Place) { tt.Must(t, volumedir.MarkPartial(p)) },
			"the journal is damaged": func(t *testing.T, _ *wire.Request, p volumedir.Place) {
				tt.Must(t, volumedir.Update(p, func(m *wire.Metadata) { m.Sync = "NEXT" }))
			},
			"was not made for": func(_ *testing.T, r *wire.Request, _ volumedir.Place) { r.Settle = false },
		} {
			t.Run(fmt.Sprint(name, ", ", want), func(t *testing.T) {
				base, c := t.TempDir(), stepsOnAStandby[name]
				request, place := standbyAt(t, base, true)
				c.ask(&request)
				spoil(t, &request, place)
				tt.WantError(t, try(t, c.verb, request), want)
				if role := fileAt(t, base, "v").Role; role != wire.Standby {
					t.Errorf("it has become %s", role)
				}
			})
		}
	}
}

func TestAPromotionOfAStandbyCanBeRepeatedAndTakesNoOtherCopy(t *testing.T) {
	base := t.TempDir()
	request, _ := standbyAt(t, base, true)
	promotion(&request)
	do(t, request, wire.Promote, wire.Promote)
	if got, want := fileAt(t, base, "v").Standing, stepsOnAStandby["promote"].want; got != want {
		t.Errorf("it is %+v, want %+v", got, want)
	}
	request.Metadata.Epoch = 2
	tt.WantError(t, try(t, wire.Promote, request), "is not a standby")
}

func TestARollbackOrASecondSetupKeepsAWholeStandby(t *testing.T) {
	for _, whole := range []bool{false, true} {
		base := t.TempDir()
		request, _ := standbyAt(t, base, whole)
		was := fileAt(t, base, "v").Standing
		request.Metadata.Role, request.Metadata.UnfinishedCopy, request.RequireEmpty = wire.Standby, true, true
		if do(t, request, wire.Prepare); fileAt(t, base, "v").Standing != was {
			t.Errorf("a second setup makes it %+v", fileAt(t, base, "v").Standing)
		}
		if do(t, request, wire.Rollback); whole {
			tt.Want(t, base+"/v", "data")
		} else {
			tt.Want(t, base)
		}
	}
}
