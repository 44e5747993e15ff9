//go:build failover

package failover

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"local-path-provisioner/test/kit"
)

// victim says which nodes lose their power during the sync.
type victim string

const (
	theSource victim = "the source"
	both      victim = "both nodes"
	// The source is cut before the standby is back, so the standby must do with what its own cut has left.
	theStandby victim = "the standby, and later the source"
	// The standby comes back and is synced, which must build on what its cut has left.
	theStandbyAlone victim = "the standby, and after its next sync the source"
)

// cut is the plan of one round.
type cut struct {
	victim   victim
	database int
	aim      phase
	// delay follows the first sight of that phase.
	delay time.Duration
}

func planCuts(random *rand.Rand, count int) (plan []cut) {
	victims := []victim{theSource, theSource, theSource, theSource, both, both, theStandby, theStandbyAlone}
	if count < len(victims) {
		victims = []victim{theSource, both, theStandby}
	}
	const postgres, sqlite = 0, 1
	aims := deal(random, []cut{
		{database: postgres, aim: receiving}, {database: postgres, aim: paused}, {database: postgres, aim: committing}, {database: postgres, aim: applying},
		{database: sqlite, aim: receiving}, {database: sqlite, aim: paused}, {database: sqlite, aim: applying},
	}, count)
	for i, victim := range deal(random, victims, count) {
		c := aims[i]
		// A phase lasts from a millisecond to tens of them, so short delays are the likelier ones.
		c.victim, c.delay = victim, time.Duration(random.Int64N(int64(250*time.Microsecond)<<random.IntN(6)))
		plan = append(plan, c)
	}
	return plan
}

func TestDatabasesRecoverOnTheStandbyAfterPowerCuts(t *testing.T) {
	count, random := rounds(t, *cuts, 16), newRandom(t)
	var setups []setup
	for _, filesystem := range filesystems {
		setups = append(setups, setup{[2]kit.Filesystem{filesystem, filesystem}, "resident"})
	}
	results := cutResults{tally: tally{}}
	for _, part := range divide(random, planCuts(random, count), setups...) {
		t.Run(part.String(), func(t *testing.T) {
			s := newSite(t, part.setup)
			for i, c := range part.rounds {
				s.timed(func() { s.cutAndFailOver(part.first+i, c, &results) })
			}
			s.finish()
		})
	}
	t.Logf("%d of %d cuts were recovered from, %d of them inside a sync; at most %s of writes were lost\n%s",
		results.recovered, count, results.inside, results.longestLoss.Round(100*time.Millisecond), results.tally)
	if results.recovered >= 16 && 2*results.inside <= results.recovered {
		t.Error("most cuts have missed their sync")
	}
}

type cutResults struct {
	recovered, inside int
	longestLoss       time.Duration
	tally             tally
}

func (s *site) cutAndFailOver(number int, c cut, results *cutResults) {
	s.controlFrom(s.standby)
	fell := s.cutDuringSync(c)
	s.T.Logf("cut %d: %s; aimed at %s, it fell %s; the source is %s", number, c.victim, s.databases[c.database].engine, fell, s.source)
	if c.victim == theStandbyAlone {
		s.PowerOn(s.standby)
		s.awaitSyncs(time.Now())
		s.wantUndisturbed()
	}
	if c.victim == theStandby || c.victim == theStandbyAlone {
		s.CutPower(s.source)
	}
	if c.victim == theStandby || c.victim == both {
		s.PowerOn(s.standby)
	}
	s.lap("cut")

	s.failOverByHand()
	departures := s.awaitFailover()
	s.PowerOn(s.standby)
	s.lap("boot")
	s.awaitRecoveries(departures)
	var losses []string
	for _, d := range departures {
		commits, span := d.lost()
		if span > d.said.atMost {
			s.T.Fatalf("%s has lost %s of writes, and its event says at most %s", d.engine, span, d.said.atMost)
		}
		results.longestLoss = max(results.longestLoss, span)
		losses = append(losses, fmt.Sprintf("%s lost %d commits of %.1f s (announced: %s)", d.engine, commits, span.Seconds(), d.said.atMost))
	}
	s.awaitReturn(departures)

	s.T.Log("    " + strings.Join(losses, ", "))
	results.recovered++
	if fell != unseen {
		results.inside++
	}
	results.tally["of "+string(c.victim)]++
	results.tally[fell.String()]++
}

// cutDuringSync returns the phase in which the nodes have stopped.
func (s *site) cutDuringSync(c cut) (fell phase) {
	s.T.Helper()
	nodes := []string{s.standby}
	switch c.victim {
	case theSource:
		nodes = []string{s.source}
	case both:
		nodes = append(nodes, s.source)
	default:
	}
	target := s.databases[c.database]
	standbys := s.standbysOf(target)
	s.noteSynced(target, standbys)
	sight := s.sightOn(target, standbys)
	sight.await(c.aim)
	time.Sleep(c.delay)
	s.Halt(nodes...)
	fell = sight.look()
	s.lap("aim")
	s.CutPower(nodes...)
	return fell
}
