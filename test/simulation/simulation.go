//go:build linux

// Package simulation runs the real controller, node code and admin's commands through seeded histories of work and faults.
// The API server, the kubelets, the network and the clock are fakes, and the disks are temporary folders.
// docs/development/testing.md says what a history holds, and what is checked.
package simulation

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"testing"
	"testing/synctest"

	"k8s.io/klog/v2"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/cli"
	"local-path-provisioner/internal/controller"
)

var (
	seedCount    = flag.Int("seeds", defaultSeeds, "how many histories the simulation runs")
	firstSeed    = flag.Int("first-seed", 1, "the seed of the simulation's first history")
	onlySeed     = flag.Int("seed", 0, "run only this history of the simulation, and print all that happens in it")
	onlyStandbys = flag.Bool("standbys", false, "run only those histories of the simulation that have standbys")
)

// maxFailures ends a run early, since one fault of the product's fails many seeds.
const maxFailures = 10

// Product is what the top-level package has to give.
type Product struct {
	Lead func(context.Context, *controller.Process)
	// LeadWithSyncers is Lead with these in place of resident helpers.
	LeadWithSyncers func(context.Context, *controller.Process, task.Syncers)
	NewRunner       cli.NewRunner
}

// Run runs the histories that the flags ask for. They come one after the other, since the provisioner library
// writes to client-go's global scheme each time that a controller starts.
func Run(t *testing.T, product Product) {
	t.Helper()
	first, count := *firstSeed, *seedCount
	if *onlySeed != 0 {
		first, count = *onlySeed, 1
	}
	// The first call makes channels in the runtime. If a command made it, they would belong to one history's bubble.
	signal.Reset(os.Interrupt)
	// client-go logs each call of a killed controller.
	klog.SetLogger(klog.Logger{})
	defer klog.ClearLogger()
	// A history has one thing to do at a time. On one thread it is cheaper, and its goroutines run in much the same order each time.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	defer debug.SetGCPercent(debug.SetGCPercent(400))

	var total coverage
	for seed, failures := first, 0; seed < first+count && failures < maxFailures; seed++ {
		if *onlyStandbys && !hasStandbys(seed) {
			continue
		}
		if !runSeed(t, product, seed, &total) {
			failures++
		}
	}
	t.Logf("what the histories held:\n%s", &total)
	if count >= defaultSeeds && !*onlyStandbys && !t.Failed() {
		for _, gap := range total.gaps() {
			t.Errorf("no history had this: %s", gap)
		}
	}
}

func runSeed(t *testing.T, product Product, seed int, total *coverage) (passed bool) {
	t.Helper()
	return t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
		folder := temporaryFolder(t)
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, product, seed, folder, total)
			defer w.end()
			w.live()
		})
	})
}

// temporaryFolder is in memory where that can be had, since the node's code syncs after each change.
func temporaryFolder(t *testing.T) string {
	t.Helper()
	folder, err := os.MkdirTemp("/dev/shm", "simulation-")
	if err != nil {
		return t.TempDir()
	}
	t.Cleanup(func() {
		if err := os.RemoveAll(folder); err != nil {
			t.Error(err)
		}
	})
	return folder
}
