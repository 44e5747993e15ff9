//go:build linux

package simulation

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// world is one history's cluster. One goroutine plays all of it, and only while the product's goroutines are blocked.
type world struct {
	t       *testing.T
	product Product
	seed    int
	random  *rand.Rand
	folder  string
	// hasStandbys says that they are switched on.
	hasStandbys bool

	api       *apiServer
	network   *network
	logs      podLogs
	machines  []*machine
	workloads []*workload
	// controller is nil while none runs.
	controller *controllerProcess
	// controllerIsOff keeps one from starting.
	controllerIsOff bool
	// background has the product's goroutines, also those of killed controllers.
	background sync.WaitGroup

	ledger    *ledger
	snapshots *snapshotLedger
	standbys  *standbyLedger
	// inCommand says that one of the admin's commands runs.
	inCommand bool
	// unchecked says that a disk has changed since the ledger was last checked.
	unchecked bool
	observer
	trace
	*coverage

	timers []timer
	// nextWake is the earliest time at which some part has work.
	nextWake time.Time
	names    map[string]int
	podIPs   int
}

type timer struct {
	at time.Time
	do func()
}

func newWorld(t *testing.T, product Product, seed int, folder string, total *coverage) *world {
	t.Helper()
	w := &world{
		t: t, product: product, seed: seed, random: rand.New(rand.NewPCG(uint64(seed), 0)), folder: folder, hasStandbys: hasStandbys(seed), api: newAPIServer(),
		logs:     podLogs{lines: map[logName][]string{}, silent: map[string]bool{}},
		observer: newObserver(), trace: trace{begun: time.Now(), detailed: *onlySeed != 0}, coverage: total, names: map[string]int{},
	}
	w.ledger = &ledger{world: w, volumes: map[string]*ledgerEntry{}}
	w.snapshots = &snapshotLedger{world: w, entries: map[string]*snapshotEntry{}}
	w.standbys = newStandbyLedger(w)
	w.network = newNetwork(w.between(10*time.Millisecond, 150*time.Millisecond))
	return w
}

// check ends a history in which the simulation itself cannot go on.
func (w *world) check(err error) {
	if err != nil {
		w.t.Helper()
		w.t.Fatal(err)
	}
}

func (w *world) newName(prefix string) string {
	w.names[prefix]++
	return fmt.Sprint(prefix, w.names[prefix])
}

func (w *world) machine(name string) *machine {
	return w.machines[slices.IndexFunc(w.machines, func(m *machine) bool { return m.name == name })]
}

// chance is true one time in so many.
func (w *world) chance(oneIn int) bool { return w.random.IntN(oneIn) == 0 }

func (w *world) between(least, most time.Duration) time.Duration {
	return least + time.Duration(w.random.Int64N(int64(most-least)))
}

// pick returns the zero value if there is no choice.
func pick[T any](w *world, choices []T) (chosen T) {
	if len(choices) > 0 {
		chosen = choices[w.random.IntN(len(choices))]
	}
	return chosen
}

func (w *world) after(wait time.Duration, do func()) {
	w.timers = append(w.timers, timer{at: time.Now().Add(wait), do: do})
}

func (w *world) wakeAt(at time.Time) {
	if at.Before(w.nextWake) {
		w.nextWake = at
	}
}

func (w *world) pass(d time.Duration) { w.passUntil(d, func() bool { return false }) }

// passUntil plays the cluster until done, or for at most limit. It returns with the product at rest and the ledger checked.
func (w *world) passUntil(limit time.Duration, done func() bool) {
	end := time.Now().Add(limit)
	alarm := time.NewTimer(limit)
	defer alarm.Stop()
	for {
		synctest.Wait()
		w.scanAfterSyncs()
		w.observe()
		w.ledger.verify()
		if done() || !time.Now().Before(end) {
			return
		}
		select {
		case <-w.api.written:
		default:
		}
		w.nextWake = end
		if calm := w.lastWrite.Add(quiet); time.Now().Before(calm) {
			w.wakeAt(calm)
		}
		w.round()
		alarm.Reset(time.Until(w.nextWake))
		select {
		case <-w.api.written:
		case <-alarm.C:
		}
	}
}

// round gives each part of the cluster one turn.
func (w *world) round() {
	w.superviseController()
	w.bind()
	w.runWorkloads()
	stored := all[*corev1.Pod](w.api)
	for _, m := range w.machines {
		for _, h := range m.helpers {
			if m.state == up || m.state == parted {
				h.advance()
			}
		}
		m.sync(stored)
	}
	w.fireTimer()
}

// fireTimer fires at most one, so that the product is at rest again before the next.
func (w *world) fireTimer() {
	for i, t := range w.timers {
		if w.wakeAt(t.at); !time.Now().Before(t.at) {
			w.timers = slices.Delete(w.timers, i, i+1)
			synctest.Wait()
			t.do()
			return
		}
	}
}

// end leaves no goroutine behind, and prints the history if it has failed or was asked for.
func (w *world) end() {
	if w.t.Failed() || w.detailed {
		w.t.Logf("the steps of seed %d, which `go test . -run TestSimulation -v -seed %[1]d` shows in full:\n%s", w.seed, w.story())
	}
	w.killController()
	for _, m := range w.machines {
		m.halt()
		m.syncDisks()
	}
	w.background.Wait()
	// The timers that the product has left run out.
	time.Sleep(time.Hour)
}
