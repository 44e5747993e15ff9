//go:build soak

// Package soak churns volumes while things fail, then compares the cluster with the disks. Run it with `make soak`.
package soak

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"local-path-provisioner/test/kit"
)

var (
	volumes = flag.Int("volumes", 66, "volumes to make, counting clones and restored ones, but not those of the faults' cohorts")
	faults  = flag.Int("faults", -1, "faults to cause meanwhile; the default is one of each kind")
	only    = flag.String("only", "", "the kinds of fault to cause, with commas between them; the default is all")
	named   = flag.String("lives", "", "a text that the name of each kind of life must hold; the default is all kinds")
	seed    = flag.Uint64("seed", 1, "chooses each volume's life and each fault; their timing is the cluster's")
	// The janitor takes ten minutes to give up a helper pod that nobody waits for and that never starts.
	patience = flag.Duration("patience", 12*time.Minute, "how long any one step may take")
)

func TestMain(m *testing.M) { kit.Main(m) }

type soak struct {
	*kit.Env
	// classes maps each class to its name in the cluster.
	classes map[class]string
	// setup is the shipped script.
	setup string
	disks []*disk
	// living is locked for reading by each life of the churn, and for writing by a fault that holds the churn.
	living  sync.RWMutex
	pace    *pace
	history history
	// waiting holds the UIDs of the claims that an event has called waiting.
	waiting sync.Map
	// notRolledBack holds the messages of the events that have that reason.
	notRolledBack sync.Map

	// lives are all that the run plans. Each belongs to one worker until it ends. Faults add those of their cohorts.
	lives    []*life
	finished atomic.Int64
	// cohortLives counts the lives that faults have added.
	cohortLives int
	// told are the lives whose story a failure has printed.
	told []*life
}

func TestSoak(t *testing.T) {
	if *volumes < 1 {
		t.Fatal("this needs at least one volume")
	}
	kinds, err := chooseFaults(*only)
	if err != nil {
		t.Fatal(err)
	}
	lifeKinds := slices.DeleteFunc(slices.Clone(volumeKinds), func(k kind) bool { return !strings.Contains(k.name, *named) })
	if !slices.ContainsFunc(lifeKinds, func(k kind) bool { return k.volumes() == 1 }) {
		t.Fatalf("no kind of life that makes one volume has %q in its name", *named)
	}
	if *faults < 0 {
		*faults = len(kinds)
	}
	t.Logf("%d volumes, %d faults, seed %d", *volumes, *faults, *seed)
	random := rand.New(rand.NewPCG(*seed, 0))
	s := &soak{Env: kit.Exclusive(t), lives: planLives(random, lifeKinds, *volumes)}
	s.install()
	defer s.recordHistory()()

	start := time.Now()
	s.churn(faultDeck(random, kinds, *faults))
	t.Logf("churn ended after %s", time.Since(start).Round(time.Second))
	s.audit()
}

// persist repeats a step through API outages and slow recoveries.
func persist(ctx context.Context, what string, step func() error) error {
	var last error
	err := wait.PollUntilContextTimeout(ctx, 500*time.Millisecond, *patience, true, func(context.Context) (bool, error) {
		last = step()
		return last == nil, nil
	})
	if err != nil {
		return fmt.Errorf("%s: %w", what, errors.Join(err, last))
	}
	return nil
}

// randomDelay is up to about the life of a helper pod, so that what follows it lands at any point of one.
func randomDelay(random *rand.Rand) time.Duration {
	return time.Duration(random.Int64N(int64(3 * time.Second)))
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func shuffle[T any](random *rand.Rand, items []T) {
	random.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
}

// deal returns each kind once and then more by their weights, until their sizes add up to total. It draws without
// replacement, so that every seed gets about the same mix and takes about as long.
func deal[T any](random *rand.Rand, kinds []T, total int, weight, size func(T) int) []T {
	var dealt []T
	for pile := append([]T{}, kinds...); total > 0; pile = pile[1:] {
		if len(pile) == 0 {
			for _, kind := range kinds {
				for range weight(kind) {
					pile = append(pile, kind)
				}
			}
			shuffle(random, pile)
		}
		if size(pile[0]) <= total {
			dealt, total = append(dealt, pile[0]), total-size(pile[0])
		}
	}
	shuffle(random, dealt)
	return dealt
}
