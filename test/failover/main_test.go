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

// mixedDisks returns two filesystems that differ.
func mixedDisks(random *rand.Rand) [2]kit.Filesystem {
	return [2]kit.Filesystem(deal(random, filesystems, 2))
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
