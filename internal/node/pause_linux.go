package node

import (
	"os"
	"time"

	"local-path-provisioner/internal/node/aside"
	"local-path-provisioner/internal/node/freezer"
)

// This file holds the steps that clean up after a copy whose helper has died.

// endsWithin is how long a helper whose pod has been deleted may go on.
const endsWithin = 5 * time.Second

func (s step) freezer() freezer.Node {
	// The containers of a pod have one hostname. Helpers that cannot tell theirs only count as one.
	pod, _ := os.Hostname()
	return freezer.Node{Cgroups: s.cgroups, Run: s.runDir, Helper: pod}
}

// thawAbandoned never fails a step, whose own work matters too.
func (s step) thawAbandoned() {
	if s.runDir != "" {
		thawed, _, err := s.freezer().ThawAbandoned()
		s.tellOfThaw(thawed, err)
	}
}

func (s step) tellOfThaw(cgroups []string, err error) {
	if err != nil {
		s.say("a pod may still be frozen: %v", err)
	} else if len(cgroups) > 0 {
		s.say("thawed what a lost helper had frozen: %q", cgroups)
	}
}

// watchdog outlasts its context for as long as the step beside it has something frozen.
func (s step) watchdog() error { return s.freezer().Watch(s.ctx, s.tellOfThaw) }

func (s step) tidy() error {
	if s.Owner == "" {
		return withAdvice(aside.Sweep(s.Base))
	}
	err := aside.Clear(s.Base, s.Owner, endsWithin)
	// That helper may have ended only now.
	s.thawAbandoned()
	return withAdvice(err)
}
