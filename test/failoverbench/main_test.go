//go:build failover

// Package failoverbench measures what a standby loses and costs under pgbench, and how long a failover and a drain take. It fails where a target is missed.
package failoverbench

import (
	"flag"
	"slices"
	"testing"
	"time"

	"local-path-provisioner/test/kit"
)

var (
	largeMiB    = flag.Int("large", 5120, "the MiB of the database on XFS and btrfs")
	smallMiB    = flag.Int("small", 1024, "the MiB of the database on ext4")
	failoverMiB = flag.Int("failover", 256, "the MiB of the database that is failed over")
	interval    = flag.Duration("interval", 10*time.Second, "the time between two syncs")
	duration    = flag.Duration("duration", 70*time.Second, "how long pgbench runs without a standby, and again with one")
	clients     = flag.Int("clients", 4, "pgbench's connections")
	rate        = flag.Int("rate", 0, "pgbench's transactions a second; 0 is as many as it can")
	rounds      = flag.Int("rounds", 2, "the failovers of each kind")
	standbys    = flag.Int("standbys", 20, "the number of idle standbys")
	idle        = flag.Duration("idle", time.Minute, "how long they are watched")
)

// The targets that do not depend on the filesystem.
const (
	mostPausedShare = 0.02
	leastThroughput = 0.9
	startWithin     = 10 * time.Second
	drainAddsAtMost = 2 * time.Second
	mostHelperMiB   = 30
	mostMillicores  = 10
)

// patience is for work that grows with a database.
const patience = 20 * time.Minute

const mebibyte = 1 << 20

func TestMain(m *testing.M) { kit.Main(m) }

// percentile returns zero for no times.
func percentile(times []time.Duration, percent int) time.Duration {
	if len(times) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(times))[min(len(times)*percent/100, len(times)-1)]
}

func millicores(before, after kit.Usage, during time.Duration) float64 {
	return 1000 * (after.CPU - before.CPU).Seconds() / during.Seconds()
}
