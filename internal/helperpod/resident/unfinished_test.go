package resident

import (
	"errors"
	"io"
	"net"
	"net/rpc"
	"net/rpc/jsonrpc"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/helper"
	"local-path-provisioner/internal/helperpod/pods"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/helperpod/transport"
	"local-path-provisioner/internal/kube"
)

// markDisk stands in for the resident helpers, and notes the marks that they are asked to remove.
type markDisk struct {
	*testing.T
	*Client
	mu      sync.Mutex
	asked   []string
	failure error
}

func (d *markDisk) Unmark(u wire.Unfinished, _ *struct{}) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.asked = append(d.asked, u.ID)
	return d.failure
}

// withMarks gives test the nodes a and b, which have no helper yet.
func withMarks(t *testing.T, test func(*markDisk)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		client, log := fake.NewSimpleClientset(), logrus.New()
		log.SetOutput(io.Discard)
		cache := kube.NewCache(client, log, "ours")
		for _, name := range []string{"a", "b"} {
			_ = cache.Nodes.Informer.GetStore().Add(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID("uid-" + name)}})
		}
		c := NewClient(Options{Cache: cache, Log: log}, podspec.Install{Provisioner: "ours"}, nil, pods.NewCache(client, log, "system", "ours"), NewStore(), &helper.Signals[string]{})
		defer c.queue.ShutDown()
		test(&markDisk{T: t, Client: c})
	})
}

// connect gives a node a helper that has mounted /base.
func (d *markDisk) connect(node string) *link {
	near, far := net.Pipe()
	server := rpc.NewServer()
	if err := server.RegisterName(wire.ResidentService, d); err != nil {
		d.Fatal(err)
	}
	go server.ServeCodec(jsonrpc.NewServerCodec(far))
	l := &link{ResidentSpec: podspec.ResidentSpec{Bases: []string{"/base"}}, node: node, Conn: transport.Over(near)}
	d.node(node).link = l
	d.Cleanup(l.close)
	return l
}

// review does what a review of that helper does with the marks.
func (d *markDisk) review(l *link) {
	d.Client.mu.Lock()
	d.unmarkFinished(d.Context(), l)
	d.Client.mu.Unlock()
	synctest.Wait()
}

func (d *markDisk) wantAsked(ids ...string) {
	d.Helper()
	if synctest.Wait(); !slices.Equal(d.asked, ids) {
		d.Errorf("the helpers were asked to remove %q, want %q", d.asked, ids)
	}
}

// shown returns the operation that a volume's mark stands for.
func (d *markDisk) shown(pv string) (task.Operation, bool) {
	marks := d.store.Marks.Select(task.Filter{Subject: pv})
	if len(marks) == 0 {
		return task.Operation{}, false
	}
	return helper.OperationOf(marks[0]), true
}

func markOf(id string, shared bool) (volume.Volume, wire.Unfinished) {
	v := volume.Volume{PV: "pvc-" + id, Node: volume.Node{Name: "a"}, Shared: shared, Base: "/base", Path: "/base/" + id}
	described := podspec.Metadata{Action: task.Create, Subject: v.PV, Volume: v, Steps: []podspec.Step{{Name: "setup"}}}
	return v, wire.Unfinished{Base: v.Base, ID: id, Directory: id, Task: described.Encode(), Provisioner: "ours", NodeUID: "uid-a"}
}

func TestOnlyAMarkOfThisInstallAndBaseIsRolledBack(t *testing.T) {
	for name, c := range map[string]struct {
		edit           func(*wire.Unfinished)
		shown, removed bool
	}{
		"ours":                {edit: func(*wire.Unfinished) {}, shown: true},
		"another install's":   {edit: func(u *wire.Unfinished) { u.Provisioner = "theirs" }},
		"another cluster's":   {edit: func(u *wire.Unfinished) { u.NodeUID = "unknown" }},
		"of another base":     {edit: func(u *wire.Unfinished) { u.Base = "/other" }},
		"that is not a task":  {edit: func(u *wire.Unfinished) { u.Task = "{" }},
		"that was not filled": {edit: func(u *wire.Unfinished) { u.Task = "" }, removed: true},
	} {
		withMarks(t, func(d *markDisk) {
			v, mark := markOf("m", false)
			c.edit(&mark)
			d.found(d.Context(), d.connect("a"), []wire.Unfinished{mark})
			synctest.Wait()
			if op, shown := d.shown(v.PV); shown != c.shown || shown && op.State != task.Failed || (len(d.asked) > 0) != c.removed {
				t.Errorf("a mark %s: shown %t in state %d, removed %q", name, shown, op.State, d.asked)
			}
		})
	}
}

func TestMarkOutlastsAnAbsentHelperAndAFailingDisk(t *testing.T) {
	withMarks(t, func(d *markDisk) {
		v, mark := markOf("m", false)
		away := d.connect("a")
		d.remember(away.node, &mark)
		away.close()
		d.Finish(d.Context(), v)
		d.review(d.connect("b"))
		d.wantAsked()

		d.failure = errors.New("input/output error")
		back := d.connect("a")
		d.found(d.Context(), back, []wire.Unfinished{mark})
		d.wantAsked("m")
		if _, shown := d.shown(v.PV); shown {
			t.Error("the finished volume would be rolled back")
		}
		d.review(back)
		d.wantAsked("m")

		d.failure = nil
		time.Sleep(askAgainAfter)
		d.review(back)
		time.Sleep(askAgainAfter)
		d.review(back)
		d.wantAsked("m", "m")
	})
}

func TestDeletedNodeKeepsOnlyTheMarksThatAnotherCanRemove(t *testing.T) {
	withMarks(t, func(d *markDisk) {
		for id, shared := range map[string]bool{"own": false, "shared": true} {
			v, mark := markOf(id, shared)
			d.remember("a", &mark)
			d.Finish(d.Context(), v)
		}
		node, _ := d.Cache.Nodes.Get("a")
		_ = d.Cache.Nodes.Informer.GetStore().Delete(node)
		d.reconcile(d.Context(), "a")
		d.review(d.connect("b"))
		if d.wantAsked("shared"); len(d.finished) > 0 {
			t.Errorf("still remembered: %v", d.finished)
		}
	})
}
