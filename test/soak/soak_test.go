//go:build soak

// Package soak churns volumes while things fail, then compares the cluster with the disks. Run it with `make soak`.
package soak

import (
	"context"
	"flag"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"local-path-provisioner/test/kit"
)

var (
	volumes = flag.Int("volumes", 50, "volumes to make")
	faults  = flag.Int("faults", 5, "faults to cause meanwhile")
	seed    = flag.Uint64("seed", 1, "chooses each volume's life and each fault; their timing is the cluster's")
)

// workers is the number of volumes in motion at once.
const workers = 40

func TestMain(m *testing.M) { kit.Main(m) }

type soak struct {
	*kit.Env
	bases []string
	// setup is the shipped script.
	setup                       string
	patternClass, hostPathClass string

	finished atomic.Int64
	// live maps a claim's name to its volume, for those that are kept.
	live sync.Map
	// unrecorded tells when faults deleted a directory's create helper, and killed when they ended the controller.
	unrecorded map[place][]time.Time
	killed     []time.Time
}

func TestSoak(t *testing.T) {
	if *volumes < 1 || *faults < 0 {
		t.Fatal("this needs at least one volume")
	}
	t.Logf("%d volumes, %d faults, seed %d", *volumes, *faults, *seed)
	e := kit.Exclusive(t)
	s := &soak{Env: e, bases: []string{e.Dir + "/a", e.Dir + "/b"}, unrecorded: map[place][]time.Time{}}
	// With a lease, most of the run would be spent waiting for a killed controller's to end.
	s.Install(kit.WithConfig("config.json", kit.PathsConfig(s.bases...)), kit.WithoutLeaderElection())
	s.setup = s.ConfigData()["setup"]
	s.patternClass = s.CreateClass(map[string]string{"pathPattern": "{{ .PVC.Namespace }}/{{ .PVC.Name }}/"})
	s.hostPathClass = s.CreateClass(nil, kit.HostPath)

	start := time.Now()
	s.churn()
	t.Logf("churn ended after %s", time.Since(start).Round(time.Second))
	s.audit()
}

// churn hands out volumes in equal shares between faults, so that every fault meets work in progress.
func (s *soak) churn() {
	ctx, cancel := context.WithCancel(s.Ctx)
	group, ctx := errgroup.WithContext(ctx)
	defer func() {
		cancel()
		_ = group.Wait() // Only a test that has failed already gets here with workers running.
	}()
	plans := make(chan plan)
	for worker := range workers {
		group.Go(func() error { return s.work(ctx, worker, plans) })
	}

	random := rand.New(rand.NewPCG(*seed, 0))
	deck, handedOut := faultDeck(random, *faults), 0
	for round := range len(deck) + 1 {
		for ; handedOut < *volumes*(round+1)/(len(deck)+1); handedOut++ {
			select {
			case plans <- s.newPlan(random):
			case <-ctx.Done():
				s.T.Fatal(group.Wait())
			}
		}
		if round < len(deck) {
			time.Sleep(randomDelay(random))
			outcome := deck[round](s, rand.New(rand.NewPCG(*seed, uint64(round+1))))
			s.T.Logf("%s fault %d: %s; %d volumes done", time.Now().Format(time.TimeOnly), round+1, outcome, s.finished.Load())
		}
	}
	close(plans)
	s.Must(group.Wait())
}

// randomDelay is up to about the life of a helper pod, so that what follows it lands at any point of one.
func randomDelay(random *rand.Rand) time.Duration {
	return time.Duration(random.Int64N(int64(3 * time.Second)))
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }
