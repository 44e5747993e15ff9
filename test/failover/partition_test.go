//go:build failover

package failover

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"local-path-provisioner/internal/api/standby"
	"local-path-provisioner/test/kit"
)

// split says who cannot reach whom.
type split string

const (
	sourceFromStandby split = "source from standby"
	sourceFromAPI     split = "source from API server"
	standbyFromAPI    split = "standby from API server"
	sourceFromBoth    split = "source from both"
)

// The values of the claims' failover annotation.
const (
	manual, fenced = "manual", "fenced"
	afterSilence   = "10s"
	silence        = 10 * time.Second
)

// response is what happens during a partition.
type response string

const (
	nothing   response = "nothing may fail over"
	byHand    response = "an admin fails over"
	byTaint   response = "an admin taints the source"
	byItself  response = "it fails over by itself"
	triedOnly response = "an admin tries to fail over"
)

type partition struct {
	split    split
	policy   string
	response response
}

func (p partition) String() string {
	return fmt.Sprintf("%s, failover %s: %s", p.split, p.policy, p.response)
}

// The first three are those of a short run. The source's pods go on writing in all of them.
var partitionKinds = []partition{
	{sourceFromStandby, manual, byHand},
	{sourceFromAPI, afterSilence, nothing},
	{standbyFromAPI, fenced, nothing},

	{sourceFromStandby, manual, nothing},
	{sourceFromStandby, fenced, nothing},
	{sourceFromStandby, afterSilence, nothing},
	{sourceFromAPI, manual, byHand},
	{sourceFromAPI, fenced, nothing},
	{standbyFromAPI, manual, triedOnly},
	{standbyFromAPI, afterSilence, nothing},
	{sourceFromBoth, manual, byHand},
	{sourceFromBoth, manual, nothing},
	{sourceFromBoth, fenced, byTaint},
	{sourceFromBoth, fenced, nothing},
	{sourceFromBoth, afterSilence, byItself},
}

func TestPartitionsOverwriteNoCopyAndDiscardNoWriteUnannounced(t *testing.T) {
	picks, err := regexp.Compile(*only)
	if err != nil {
		t.Fatal(err)
	}
	picked := slices.DeleteFunc(slices.Clone(partitionKinds), func(p partition) bool { return !picks.MatchString(p.String()) })
	if len(picked) == 0 {
		t.Fatalf("-only matches none of %q", partitionKinds)
	}
	count, random := rounds(t, *partitions, len(picked)), newRandom(t)
	plan := deal(random, picked[:min(count, len(picked))], count)
	healed, kinds := 0, tally{}
	for _, part := range divide(random, plan, mixed(random, "resident")) {
		t.Run(part.String(), func(t *testing.T) {
			s := newSite(t, part.setup)
			for i, p := range part.rounds {
				t.Logf("partition %d: %s; the source is %s", part.first+i, p, s.source)
				s.timed(func() { t.Log("    " + s.partitionAndHeal(p, random)) })
				healed++
				kinds[p.String()]++
			}
			s.finish()
		})
	}
	t.Logf("%d of %d partitions have passed\n%s", healed, count, kinds)
}

func (s *site) partitionAndHeal(p partition, random *rand.Rand) (outcome string) {
	s.annotate(standby.AnnFailover, p.policy)
	if p.split == standbyFromAPI {
		s.controlFrom(s.source)
	} else {
		s.controlFrom(s.standby)
	}
	// It takes a program to begin one, so this only makes it likelier that a sync is cut in two.
	target := s.databases[random.IntN(len(s.databases))]
	s.sightOn(target, s.standbysOf(target)).await(receiving)
	s.lap("aim")
	heal := s.split(p.split)

	switch p.response {
	case nothing:
		s.sitOut(p)
		heal()
		s.awaitSyncs(time.Now())
		s.lap("next sync")
		s.wantUndisturbed()
		return "the databases went on, and the syncs have resumed"
	case triedOnly:
		return s.tryToFailOver(heal)
	case byHand:
		if p.split == sourceFromAPI {
			// Until then the node is Ready and answers, so the command would wait for a switch-over.
			s.AwaitNotReady(s.source)
		}
		s.failOverByHand()
	case byTaint:
		s.TaintNode(s.source, kit.OutOfService)
	case byItself:
	}
	departures := s.awaitFailover()
	s.awaitRecoveries(departures)
	s.UntaintNode(s.standby, kit.OutOfService)
	heal()
	return s.accountFor(departures)
}

func (s *site) accountFor(departures []*departure) string {
	s.awaitReturn(departures)
	var outcomes []string
	for _, d := range departures {
		commits, span := d.lost()
		outcomes = append(outcomes, fmt.Sprintf("%d commits of %.1f s are only in the retired copy of %s (announced: %s)", commits, span.Seconds(), d.engine, d.said.atMost))
	}
	return strings.Join(outcomes, ", ")
}

// split returns what heals it, and awaits the nodes.
func (s *site) split(how split) (heal func()) {
	pairs := map[split][][2]string{
		sourceFromStandby: {{s.source, s.standby}},
		sourceFromAPI:     {{s.source, kit.APIServer}},
		standbyFromAPI:    {{s.standby, kit.APIServer}},
		sourceFromBoth:    {{s.source, s.standby}, {s.source, kit.APIServer}},
	}[how]
	for _, pair := range pairs {
		s.Partition(pair[0], pair[1])
	}
	return func() {
		s.lap("partition")
		for _, pair := range pairs {
			s.Heal(pair[0], pair[1])
		}
		if last := pairs[len(pairs)-1]; last[1] == kit.APIServer {
			s.AwaitNode(last[0])
		}
		s.lap("healing")
	}
}

// sitOut keeps a partition for longer than the controller could take to fail over.
func (s *site) sitOut(p partition) {
	begun, period := time.Now(), 3*time.Second
	if p.split == sourceFromAPI || p.split == sourceFromBoth {
		s.AwaitNotReady(s.source)
	}
	if p.policy == afterSilence {
		period += silence
	}
	for end := time.Now().Add(period); time.Now().Before(end); {
		s.wantUndisturbed()
	}
	if p.split == sourceFromAPI || p.split == standbyFromAPI {
		// The helpers need no API server.
		s.awaitSyncs(begun)
	}
}

// tryToFailOver asks while the standby cannot be reached. That may be refused, or wait for the healing. The source is well, so nothing may be lost.
func (s *site) tryToFailOver(heal func()) (outcome string) {
	ended := make(chan error, 1)
	go func() { ended <- s.command() }()
	s.Holds(8*time.Second, "that no database starts on a node without the API server", func() error {
		started := slices.ContainsFunc(s.databases, func(d *database) bool {
			return slices.ContainsFunc(d.unknownStarts(), func(writer string) bool { return strings.HasPrefix(writer, s.standby) })
		})
		return kit.Expect(!started, "one has")
	})
	heal()
	err := <-ended
	if !slices.ContainsFunc(s.databases, func(d *database) bool { return s.nodeOf(d.claims[0]) != s.source }) {
		s.Must(kit.Expect(err != nil, "the command has succeeded, and every claim is where it was"))
		s.awaitSyncs(time.Now())
		s.wantUndisturbed()
		return "it was refused: " + lastLine(err.Error())
	}
	// One group may have been refused before the healing.
	s.failOverByHand()
	s.source, s.standby = s.standby, s.source
	for _, d := range s.databases {
		d.awaitLosslessRecovery(s.source)
	}
	s.awaitSyncs(time.Now())
	s.wantUndisturbed()
	return "it became a switch-over, which lost nothing"
}
