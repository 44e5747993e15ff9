//go:build linux

package simulation

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/kube/events"
)

// coverage counts what all histories held, so that a run in which nothing worked does not pass.
type coverage struct {
	counts map[string]int
}

func (c *coverage) count(what string) {
	if c.counts == nil {
		c.counts = map[string]int{}
	}
	c.counts[what]++
}

func faultIn(phase move.Phase) string { return "a fault in the phase " + string(phase) }

func (c *coverage) gaps() []string {
	wanted := []string{
		"moved", "promoted", "restored", "undeleted", "a clone got data", "an archive was purged",
		"a clone was paused", "a lost pause was ended", "unsynced writes lost", "a copy outlived the disk of the one in use",
		"a snapshot was ready", "a snapshot was paused", "a snapshot was removed", "a snapshot was found again", "a claim got a snapshot's data",
		"rolled back", "a fault in a rollback", "a rollback was undone",
		"switched over", "a drain waited for a switch-over", "a fault in a switch-over", "a fault in a failover", "a failover left writes behind", "a group failed over",
		"roll back a volume that has a standby", "an expanded volume came to its standby", "a sync was cut short in its journal", "a deleted volume left no standby",
		"the event " + events.StandbyReady, "the event " + events.StandbyRemoved, "the event " + events.FailedOver, "the event " + events.FailoverHeld,
	}
	for _, cause := range []string{byRequest, byTaint, byDeletion, bySilence} {
		wanted = append(wanted, "failed over "+cause)
	}
	for _, phase := range move.Phases {
		wanted = append(wanted, faultIn(phase))
	}
	for _, a := range slices.Concat(chores, changesOfPlace, faults, standbyChores, preludes, switches, standbyFaults) {
		wanted = append(wanted, a.name)
	}
	return slices.DeleteFunc(wanted, func(what string) bool { return c.counts[what] > 0 })
}

func (c *coverage) String() string {
	var text strings.Builder
	for _, what := range slices.Sorted(maps.Keys(c.counts)) {
		fmt.Fprintf(&text, "%7d  %s\n", c.counts[what], what)
	}
	return text.String()
}
