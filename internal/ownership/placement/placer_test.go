package placement

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestRoom(t *testing.T) {
	at := func(name, base string, bytes int64) volume.Volume {
		return volume.Volume{PV: name, Base: base, Path: base + "/" + name, Bytes: bytes}
	}
	seen := diskStats{asked: sets.New("half", "over", "unreached"), bases: map[string]wire.BaseReport{
		"/a": {Filesystem: "1", TotalBytes: 1000, FreeBytes: 600, Used: map[string]int64{"half": 50, "over": 250}},
		"/b": {Filesystem: "1"},
		"/c": {Filesystem: "2"},
	}}
	for name, c := range map[string]struct {
		volume volume.Volume
		want   float64
	}{
		"used bytes count once":       {at("half", "/a", 100), 550},
		"a volume over its size":      {at("over", "/a", 100), 600},
		"made since the probe":        {at("new", "/a", 100), 500},
		"another path, the same disk": {at("new", "/b", 100), 500},
		"another disk":                {at("new", "/c", 100), 600},
		"unmeasured, perhaps full":    {at("unreached", "/a", 300), 600},
		"unmeasured, surely not full": {at("unreached", "/a", 700), 300},
	} {
		if got := seen.available("/a", []volume.Volume{c.volume}); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
	if huge := at("new", "/a", math.MaxInt64); seen.available("/a", []volume.Volume{huge, huge}) > 0 {
		t.Error("two huge allocations made room")
	}
}

// disks is a node whose every base is a disk of 1000 bytes, and the allocations made on it.
type disks struct {
	probes  atomic.Int32
	failure error

	mu     sync.Mutex
	coming []volume.Volume
}

func (d *disks) Run(_ context.Context, t task.Task, _ *task.Guard) (result task.Result, err error) {
	d.probes.Add(1)
	for _, base := range t.Request.Bases {
		result.Report.Bases = append(result.Report.Bases, wire.BaseReport{
			Path: base.Path, Filesystem: base.Path, TotalBytes: 1000, FreeBytes: 1000, Missing: base.Path == "/unmounted",
		})
	}
	return result, d.failure
}

func (d *disks) Allocated(*corev1.Node) (stored, coming []volume.Volume) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return nil, d.coming
}

// place asks for 400 bytes count times at once, and returns how many each base got.
func (d *disks) place(t *testing.T, count int, choices volume.Choices, bases ...string) map[string]int {
	t.Helper()
	placer, got := New(d, d, kubetest.Log()), map[string]int{}
	var claims sync.WaitGroup
	for i := range count {
		claims.Go(func() {
			request := Request{Sites: []Site{{Node: kubetest.Node("n", "n"), Bases: bases}}, Bytes: 400, Choices: choices}
			choice, err := placer.Place(t.Context(), request)
			if err != nil {
				return
			}
			defer choice.Done()
			d.mu.Lock()
			defer d.mu.Unlock()
			d.coming = append(d.coming, volume.Volume{PV: fmt.Sprint(i), Base: choice.Base, Bytes: 400})
			got[choice.Base]++
		})
	}
	claims.Wait()
	return got
}

func TestPlace(t *testing.T) {
	broken := errors.New("no image")
	for name, c := range map[string]struct {
		failure error
		choices volume.Choices
		bases   []string
		want    string
		probes  int32
	}{
		"no choice, no probe":        {nil, volume.Choices{}, []string{"/a"}, "map[/a:10]", 0},
		"spread, and overcommitted":  {nil, volume.Choices{}, []string{"/a", "/b"}, "map[/a:5 /b:5]", 1},
		"room required":              {nil, volume.Choices{RequireRoom: true}, []string{"/a", "/b"}, "map[/a:2 /b:2]", 1},
		"a missing disk":             {nil, volume.Choices{RequireBase: true}, []string{"/unmounted", "/a"}, "map[/a:10]", 1},
		"probe fails":                {broken, volume.Choices{}, []string{"/a", "/b"}, "map[/a:5 /b:5]", 1},
		"probe fails, room required": {broken, volume.Choices{RequireRoom: true}, []string{"/a"}, "map[]", 1},
	} {
		node := &disks{failure: c.failure}
		if got := fmt.Sprint(node.place(t, 10, c.choices, c.bases...)); got != c.want || node.probes.Load() != c.probes {
			t.Errorf("%s: got %s after %d probes", name, got, node.probes.Load())
		}
	}
}

func TestOvercommittedDisksAreRankedByRealSpace(t *testing.T) {
	// The best comes first.
	ranked := []option{
		{available: 150, free: 150, total: 150},
		{available: -500, free: 200, total: 1000, allocated: 1500},
		{available: -400, free: 200, total: 200, allocated: 600},
		{available: -900, free: 90, total: 100, allocated: 1000},
		{available: 64, free: 64, total: 64},
	}
	for i, worse := range ranked[1:] {
		if r := (Request{Bytes: 100}); slices.Compare(ranked[i].merit(r), worse.merit(r)) <= 0 {
			t.Errorf("%+v does not beat %+v", ranked[i], worse)
		}
	}
}

func TestPodsVolumesArePlacedAllOrNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node, site := &disks{}, Site{Node: kubetest.Node("n", "n"), Bases: []string{"/a"}}
		placer := New(node, node, kubetest.Log())
		place := func(pv string, bytes int64, with ...volume.Volume) error {
			choice, err := placer.Place(t.Context(), Request{Sites: []Site{site}, PV: pv, Bytes: bytes, With: with, Choices: volume.Choices{RequireRoom: true}})
			if err == nil {
				node.coming = append(node.coming, volume.Volume{PV: pv, Base: choice.Base, Bytes: bytes})
				choice.Done()
			}
			return err
		}
		wantRoom := func(want int64) {
			t.Helper()
			if room, _ := placer.Room(site, volume.Choices{}); room.Bytes != want {
				t.Errorf("the node offers %d, want %d", room.Bytes, want)
			}
		}
		if _, full := errors.AsType[*NoSpaceError](place("log", 300, volume.Volume{PV: "data", Bytes: 800})); !full {
			t.Fatal("one of two claims that do not fit together was placed")
		}
		wantRoom(799)
		time.Sleep(keptFor + time.Second)
		wantRoom(1000)

		if err := place("log", 300, volume.Volume{PV: "data", Bytes: 600}); err != nil || place("another", 200) == nil {
			t.Fatalf("want the first claim placed, and the second's room kept: %v", err)
		}
		if err := place("data", 600, volume.Volume{PV: "log", Bytes: 300}); err != nil {
			t.Error(err)
		}
		wantRoom(100)
	})
}

func TestNoRoomNamesAShortfallThatRoundingHides(t *testing.T) {
	err := &NoSpaceError{where: "/base", wanted: 50 << 20, available: 50<<20 - 12<<10}
	if !strings.HasSuffix(err.Error(), "12 KiB too little") {
		t.Error(err)
	}
}
