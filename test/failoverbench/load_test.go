//go:build failover

package failoverbench

import (
	"fmt"
	"os"
	"testing"
	"time"

	"local-path-provisioner/test/kit"
)

func TestStandbyUnderLoad(t *testing.T) {
	from := newTemplates(t)
	for _, c := range []struct {
		filesystem kit.Filesystem
		mebibytes  int
		mostLost   time.Duration
	}{{kit.XFS, *largeMiB, 15 * time.Second}, {kit.Btrfs, *largeMiB, 15 * time.Second}, {kit.Ext4, *smallMiB, 30 * time.Second}} {
		t.Run(string(c.filesystem), func(t *testing.T) {
			s := newSite(t)
			for _, node := range []string{s.source, s.standby} {
				s.MountLargeDisk(node, s.Base, c.filesystem, fmt.Sprint(3*c.mebibytes+8192, "M"))
			}
			empty := s.downtimeWhenEmpty()
			p := startPostgres(s, from, c.mebibytes)
			t.Logf("the database has %s", p.query("select pg_size_pretty(pg_database_size('postgres'))"))
			p.compareThroughput(c.mostLost)
			p.compareDrain(empty)
		})
	}
}

// observed is what a watcher has seen while pgbench ran.
type observed struct {
	ages, pauses []time.Duration
	during       time.Duration
}

// run has pgbench begin at a checkpoint, after which it writes the most. It is watched also without a standby, so that both runs bear that cost.
func (p *postgres) run() (throughput float64, seen observed) {
	p.T.Helper()
	p.query("checkpoint")
	standby, _ := p.StandbyOf(claim)
	instant := time.Now
	if standby.Prepared {
		instant = func() time.Time { return p.StandbyInstant(standby) }
	}
	paused, stop, result := p.CgroupsOf(p.pod).PauseProbe(), make(chan struct{}), make(chan observed, 1)
	go func() { result <- watch(instant, paused, stop) }()
	defer func() {
		close(stop)
		seen = <-result
	}()
	return p.throughput(*duration), seen
}

// watch takes the standby's age 20 times a second, which is what a failover would lose if the node died then.
func watch(instant func() time.Time, paused func() bool, stop <-chan struct{}) (seen observed) {
	const probeEvery, ageEvery = 2 * time.Millisecond, 50 * time.Millisecond
	ticker := time.NewTicker(probeEvery)
	defer ticker.Stop()
	var pausedSince time.Time
	for begun := time.Now(); ; {
		select {
		case <-stop:
			return seen
		case <-ticker.C:
		}
		seen.during = time.Since(begun)
		switch now := paused(); {
		case now && pausedSince.IsZero():
			pausedSince = time.Now()
		case !now && !pausedSince.IsZero():
			seen.pauses, pausedSince = append(seen.pauses, time.Since(pausedSince)), time.Time{}
		}
		if seen.during >= time.Duration(len(seen.ages))*ageEvery {
			seen.ages = append(seen.ages, time.Since(instant()))
		}
	}
}

func (p *postgres) compareThroughput(mostLost time.Duration) {
	// This warms the caches.
	p.throughput(*duration / 7)
	without, _ := p.run()

	begun := time.Now()
	p.askForStandby()
	p.awaitSynced()
	p.T.Logf("the first sync, without load, ended after %.0f s", time.Since(begun).Seconds())
	p.query("checkpoint")
	p.awaitSynced()
	source, standby := p.helperOn(p.source), p.helperOn(p.standby)
	sourceBefore, standbyBefore, begun := source(), standby(), time.Now()
	with, seen := p.run()
	p.T.Logf("transactions a second: %.0f with a standby and %.0f without, which is %.0f%%; the source's helper used %.0f millicores, and the standby's %.0f",
		with, without, 100*with/without, millicores(sourceBefore, source(), time.Since(begun)), millicores(standbyBefore, standby(), time.Since(begun)))
	if with < leastThroughput*without {
		p.T.Errorf("the target is %.0f%% of the transactions", 100*leastThroughput)
	}
	p.reportLoss(seen, mostLost)
}

func (p *postgres) reportLoss(seen observed, mostLost time.Duration) {
	lost := percentile(seen.ages, 99)
	p.T.Logf("data lost: %.1f s at the 99th percentile, %.1f s at the median, and at most %.1f s, in %d samples",
		lost.Seconds(), percentile(seen.ages, 50).Seconds(), percentile(seen.ages, 100).Seconds(), len(seen.ages))
	if lost > mostLost {
		p.T.Errorf("the target is to lose %s", mostLost)
	}
	var total time.Duration
	for _, pause := range seen.pauses {
		total += pause
	}
	longest := percentile(seen.pauses, 100)
	p.T.Logf("pauses: %d, of %d ms at the median and at most %d ms, for %.2f%% of the time",
		len(seen.pauses), percentile(seen.pauses, 50).Milliseconds(), longest.Milliseconds(), 100*total.Seconds()/seen.during.Seconds())
	// The rest that makes up for the last pause may come after the run.
	if (total - longest).Seconds() > mostPausedShare*seen.during.Seconds() {
		p.T.Errorf("the target is to pause for %.0f%% of the time", 100*mostPausedShare)
	}
}

// compareDrain drains in the middle of an interval, with pgbench running until the server ends.
func (p *postgres) compareDrain(empty time.Duration) {
	defer p.startLoad()()
	p.awaitSynced()
	time.Sleep(*interval / 2)
	drained := p.downtimeOf(func() {
		p.Run("kubectl", "drain", p.source, "--ignore-daemonsets", "--delete-emptydir-data", "--timeout="+patience.String())
	})
	p.T.Logf("downtime: %.1f s for a drain, and %.1f s for the move of an empty volume; the last sync sent %.0f MiB",
		drained.Seconds(), empty.Seconds(), p.Metrics().Sum("local_path_move_sent_bytes_total", "step=last-pass")/mebibyte)
	if drained-empty > drainAddsAtMost {
		p.T.Errorf("the target is %s more", drainAddsAtMost)
	}
}

// downtimeWhenEmpty moves a volume that has no standby, and removes it again.
func (s *site) downtimeWhenEmpty() time.Duration {
	pv := s.Provision(claim, s.source)
	s.runMarking("TERM", []string{"sleep", "86400"})
	s.AwaitRunning(claim + "-0")
	downtime := s.downtimeOf(func() { s.admin("move", claim, "--to-node", s.standby, "--purge-source") })
	s.Kubectl("delete", "statefulset", claim)
	s.DeleteClaim(claim)
	s.AwaitPVGone(pv.Name)
	s.Must(os.RemoveAll(kit.SharedPath(s.Shared)))
	return downtime
}
