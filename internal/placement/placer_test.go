package placement

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/clustertest"
	"local-path-provisioner/internal/nodework"
	"local-path-provisioner/internal/record"
	"local-path-provisioner/internal/task"
)

func TestRoom(t *testing.T) {
	volume := func(name, base string, bytes int64) record.Volume {
		return record.Volume{PV: name, Base: base, Path: base + "/" + name, Bytes: bytes}
	}
	seen := sight{asked: sets.New("half", "over", "unreached"), bases: map[string]nodework.BaseReport{
		"/a": {Filesystem: "1", TotalBytes: 1000, FreeBytes: 600, Used: map[string]int64{"half": 50, "over": 250}},
		"/b": {Filesystem: "1"},
		"/c": {Filesystem: "2"},
	}}
	for name, c := range map[string]struct {
		volume record.Volume
		want   float64
	}{
		"used bytes count once":       {volume("half", "/a", 100), 550},
		"a volume over its size":      {volume("over", "/a", 100), 600},
		"made since the probe":        {volume("new", "/a", 100), 500},
		"another path, the same disk": {volume("new", "/b", 100), 500},
		"another disk":                {volume("new", "/c", 100), 600},
		"unmeasured, perhaps full":    {volume("unreached", "/a", 300), 600},
		"unmeasured, surely not full": {volume("unreached", "/a", 700), 300},
	} {
		if got := seen.room("/a", []record.Volume{c.volume}); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
	if huge := volume("new", "/a", math.MaxInt64); seen.room("/a", []record.Volume{huge, huge}) > 0 {
		t.Error("two huge promises made room")
	}
}

// disks is a node whose every base is a disk of 1000 bytes, and the promises made on it.
type disks struct {
	probes  atomic.Int32
	failure error

	mu     sync.Mutex
	coming []record.Volume
}

func (d *disks) Run(_ context.Context, t task.Task) (result task.Result, err error) {
	d.probes.Add(1)
	for _, base := range t.Request.Bases {
		result.Report.Bases = append(result.Report.Bases, nodework.BaseReport{
			Path: base.Path, Filesystem: base.Path, TotalBytes: 1000, FreeBytes: 1000, Missing: base.Path == "/unmounted",
		})
	}
	return result, d.failure
}

func (d *disks) Promised(*corev1.Node) (stored, coming []record.Volume) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return nil, d.coming
}

// place asks for 400 bytes count times at once, and returns how many each base got.
func (d *disks) place(t *testing.T, count int, choices record.Choices, bases ...string) map[string]int {
	t.Helper()
	placer, got := New(d, d, clustertest.Log()), map[string]int{}
	var claims sync.WaitGroup
	for i := range count {
		claims.Go(func() {
			request := Request{Sites: []Site{{Node: clustertest.Node("n", "n"), Bases: bases}}, Bytes: 400, Choices: choices}
			_ = placer.Place(t.Context(), request, func(_ *corev1.Node, base string) error {
				d.mu.Lock()
				defer d.mu.Unlock()
				d.coming = append(d.coming, record.Volume{PV: fmt.Sprint(i), Base: base, Bytes: 400})
				got[base]++
				return nil
			})
		})
	}
	claims.Wait()
	return got
}

func TestPlace(t *testing.T) {
	broken := errors.New("no image")
	for name, c := range map[string]struct {
		failure error
		choices record.Choices
		bases   []string
		want    string
		probes  int32
	}{
		"no choice, no probe":        {nil, record.Choices{}, []string{"/a"}, "map[/a:10]", 0},
		"spread, and overcommitted":  {nil, record.Choices{}, []string{"/a", "/b"}, "map[/a:5 /b:5]", 1},
		"room required":              {nil, record.Choices{RequireRoom: true}, []string{"/a", "/b"}, "map[/a:2 /b:2]", 1},
		"a missing disk":             {nil, record.Choices{RequireBase: true}, []string{"/unmounted", "/a"}, "map[/a:10]", 1},
		"probe fails":                {broken, record.Choices{}, []string{"/a", "/b"}, "map[/a:5 /b:5]", 1},
		"probe fails, room required": {broken, record.Choices{RequireRoom: true}, []string{"/a"}, "map[]", 1},
	} {
		node := &disks{failure: c.failure}
		if got := fmt.Sprint(node.place(t, 10, c.choices, c.bases...)); got != c.want || node.probes.Load() != c.probes {
			t.Errorf("%s: got %s after %d probes", name, got, node.probes.Load())
		}
	}
}
