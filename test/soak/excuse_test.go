//go:build soak

package soak

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/test/kit"
)

const (
	// replaceWithin is ample for a controller to replace a helper pod that has gone. One that lived longer had its chance.
	replaceWithin = 30 * time.Second
	// warmUp is the time that a new leader takes to list the helper pods.
	warmUp = 3 * time.Second
)

// excuse accepts nothing with resident helpers, which record their creates on the disk.
func (s *soak) excuse(helpers []helper) (story string, ok bool) {
	if kit.Resident() {
		return "", false
	}
	return s.history.excuse(helpers)
}

// excuse accepts the one leak that nothing is left to tell of: the controller ended after a directory's last helper pod was
// deleted, and before it could replace that pod. It takes the helpers that worked on the directory, and says what happened.
func (h *history) excuse(helpers []helper) (story string, ok bool) {
	if len(helpers) == 0 {
		return "", false
	}
	last := helpers[len(helpers)-1]
	if !last.makesOrUndoes() || last.deleted.IsZero() {
		return "", false
	}
	for _, gap := range h.allHandovers() {
		if last.deleted.After(gap.takeover.Add(warmUp)) || gap.lastRenewal.After(last.gone.Add(replaceWithin)) {
			continue
		}
		// Another pod is the volume's record if it replaced this one in time, or was still there for the next leader to find.
		recorded := slices.ContainsFunc(h.helpersOf(last.pv), func(other helper) bool {
			replaced, outlasted := other.seen.After(last.seen), other.deleted.IsZero() && other.gone.After(gap.takeover)
			return other.uid != last.uid && other.makesOrUndoes() && other.seen.Before(gap.takeover) && (replaced || outlasted)
		})
		if !recorded {
			return fmt.Sprintf("%s was deleted at %s and gone at %s, and there was no leader from %s to %s",
				last.name, clock(last.deleted), clock(last.gone), clock(gap.lastRenewal), clock(gap.takeover)), true
		}
	}
	return "", false
}

// excuseUnmadeStandby accepts the directory of a standby whose setup and rollback have both failed, if an event has named it.
func (s *soak) excuseUnmadeStandby(p place, helpers []helper) (story string, ok bool) {
	if !slices.ContainsFunc(helpers, func(h helper) bool { return h.action == string(task.Standby) }) {
		return "", false
	}
	for message := range s.notRolledBack.Range {
		if text := fmt.Sprint(message); strings.Contains(text, p.String()+":") {
			return text, true
		}
	}
	return "", false
}

func (h helper) makesOrUndoes() bool { return h.action == "create" || h.action == "rollback" }

func TestExcuse(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(1000+second, 0) }
	here, elsewhere := place{"node", "/a/pv"}, place{"node", "/b/pv"}
	lost := helper{uid: "lost", action: "create", pv: "pv", place: here, seen: at(0), deleted: at(10), gone: at(12)}
	other := func(action string, p place, seen, gone int64) helper {
		return helper{uid: "other", action: action, pv: "pv", place: p, seen: at(seen), gone: at(gone)}
	}
	lostRollback := lost
	lostRollback.action = "rollback"
	for name, c := range map[string]struct {
		helpers           []helper
		killed, takenOver int64
		want              bool
	}{
		"killed before the replacement":       {[]helper{lost}, 13, 15, true},
		"deleted while there was no leader":   {[]helper{lost}, 5, 15, true},
		"the next leader chose another base":  {[]helper{lost, other("create", elsewhere, 16, 20)}, 13, 15, true},
		"killed before the deletion":          {[]helper{lost}, 2, 4, false},
		"killed long after":                   {[]helper{lost}, 50, 52, false},
		"replaced in time":                    {[]helper{lost, other("create", elsewhere, 12, 20)}, 13, 15, false},
		"rolled back by the next leader":      {[]helper{lost, other("rollback", here, 16, 20)}, 13, 15, false},
		"torn down":                           {[]helper{lost, other("delete", here, 16, 20)}, 13, 15, false},
		"no fault deleted the helper":         {[]helper{other("create", here, 0, 12)}, 13, 15, false},
		"the create helper outlived the kill": {[]helper{other("create", here, -5, 20), lostRollback}, 13, 15, false},
	} {
		h := history{helpers: c.helpers, handovers: []handover{{at(c.killed), at(c.takenOver)}}}
		if _, got := h.excuse(h.helpersAt(here)); got != c.want {
			t.Errorf("%s: excused is %t", name, got)
		}
	}
}
