//go:build failover

// Package failover cuts the power and the network of nodes under databases that have standbys, and checks what each failover has kept.
package failover

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"local-path-provisioner/test/kit"
)

var (
	cuts       = flag.Int("cuts", -1, "the number of power cuts; by default 16, or 3 with -short")
	partitions = flag.Int("partitions", -1, "the number of partitions; by default one of each kind, or 3 with -short")
	only       = flag.String("only", "", "a regular expression that picks kinds of partition, as the log names them")
	seed       = flag.Uint64("seed", 0, "fixes the order of the faults, and the moments that they aim at; by default the time")
)

func TestMain(m *testing.M) { kit.Main(m) }

// rounds returns a flag's value or its default, and skips a test that is to have none.
func rounds(t *testing.T, asked, usual int) int {
	t.Helper()
	switch {
	case asked == 0:
		t.Skip("no rounds were asked for")
	case asked > 0:
		return asked
	case testing.Short():
		return 3
	}
	return usual
}

func newRandom(t *testing.T) *rand.Rand {
	t.Helper()
	if *seed == 0 {
		*seed = uint64(time.Now().Unix())
	}
	t.Logf("SEED=%d", *seed)
	return rand.New(rand.NewPCG(*seed, 0))
}

// deal returns so many items, in shuffled rounds of all of them, so that none is left out by chance.
func deal[T any](random *rand.Rand, items []T, count int) (dealt []T) {
	for len(dealt) < count {
		for _, i := range random.Perm(len(items)) {
			dealt = append(dealt, items[i])
		}
	}
	return dealt[:count]
}

var filesystems = []kit.Filesystem{kit.Ext4, kit.XFS, kit.Btrfs}

// mixed returns a setup with two filesystems that differ.
func mixed(random *rand.Rand, helperMode string) setup {
	return setup{[2]kit.Filesystem(deal(random, filesystems, 2)), helperMode}
}

// share is a part of a test's rounds, which has a site of its own.
type share[T any] struct {
	setup
	// first is the number of its first round.
	first  int
	rounds []T
}

// divide gives an eighth of a longer plan to helper pods, and the rest in equal parts to the setups.
// A short plan has one site, which takes longer to set up than a round.
func divide[T any](random *rand.Rand, plan []T, setups ...setup) (shares []share[T]) {
	inPods := len(plan) / 8
	if inPods == 0 {
		return []share[T]{{mixed(random, "resident"), 1, plan}}
	}
	rest := len(plan) - inPods
	for i, with := range setups {
		from, to := i*rest/len(setups), (i+1)*rest/len(setups)
		shares = append(shares, share[T]{with, from + 1, plan[from:to]})
	}
	return append(shares, share[T]{mixed(random, "pod"), rest + 1, plan[rest:]})
}

// tally counts rounds by what happened in them.
type tally map[string]int

func (t tally) String() string {
	var lines []string
	for _, what := range slices.Sorted(maps.Keys(t)) {
		lines = append(lines, fmt.Sprintf("%4d  %s", t[what], what))
	}
	return strings.Join(lines, "\n")
}
