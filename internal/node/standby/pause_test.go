//go:build linux

package standby

import (
	"fmt"
	"os"
	"regexp"
	"sync/atomic"
	"testing"
	"time"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/freezer/freezertest"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

// startWriter runs a pod that adds a byte to the log of the volume a, then one to that of b, and so on.
func (r *rig) startWriter() {
	r.t.Helper()
	layouts := freezertest.Layouts()
	if len(layouts) == 0 {
		r.t.Skip("this machine has no cgroups that freeze")
	}
	node := freezertest.New(r.t, layouts[0])
	node.StartWatchdog(r.t)
	pod := node.NewPod(r.t, "1234-abcd")
	writer := pod.Command("sh", "-c", `while :; do echo >>"$0/a/log"; echo >>"$0/b/log"; done`, r.from.base)
	tt.Must(r.t, writer.Start())
	r.t.Cleanup(func() {
		r.stop()
		pod.Delete(r.t)
		_ = writer.Wait() // It has been killed.
	})
	r.from.Freezer, r.from.duty.Pause = node.Node, wire.Pause{Pods: []string{pod.UID}, Limit: time.Minute}
	r.await("the writer", func(status) bool {
		_, err := os.Stat(r.from.path("b/log"))
		return err == nil
	})
}

var pauseInLog = regexp.MustCompile(`with a pause of (\S+)`)

func TestAGroupIsOneInstantUnderAWriterThatIsSeldomPaused(t *testing.T) {
	r := newQuickRig(t, "a", "b")
	r.startWriter()
	begun := time.Now()
	r.start()
	var pauses [][]string
	for last := int64(0); len(pauses) < 3; pauses = pauseInLog.FindAllStringSubmatch(r.from.log.String(), -1) {
		r.awaitSync()
		release := r.hold()
		a, b := tt.Stat(t, r.to.path("a/log")).Size, tt.Stat(t, r.to.path("b/log")).Size
		release()
		if a < b || a > b+1 || a < last {
			t.Fatalf("the logs have %d and %d bytes, after %d", a, b, last)
		}
		last = a
	}
	// The latest is still to be made up for.
	var paused time.Duration
	for _, pause := range pauses[:len(pauses)-1] {
		lasted, err := time.ParseDuration(pause[1])
		tt.Must(t, err)
		paused += lasted - time.Millisecond/2
	}
	if took := time.Since(begun); paused > took/50 {
		t.Errorf("the pod was paused for %s of %s", paused, took)
	}
}

func TestAWorkloadThatMayNotBePausedKeepsItsLastInstant(t *testing.T) {
	t.Parallel()
	r := newRigOn(t, inMemory(t), inMemory(t), "a")
	r.from.duty.Pause = wire.Pause{Pods: []string{"uid"}, Forbidden: "max-pause is 0"}
	writeAt(t, r.from.path("a/log"), 0, noise(1, mib))
	// The workload writes whenever the standby hears of a sync, and so also at the end of each pass.
	var busy atomic.Bool
	r.to.network.onRead = func() {
		if busy.Load() {
			_ = os.WriteFile(r.from.path("a/time"), fmt.Append(nil, time.Now()), 0o644) // If this fails, so does the test.
		}
	}
	busy.Store(true)
	r.start()
	r.awaitProblem("could not be read at one instant: max-pause is 0")
	if s := r.assign(); s.standby.Whole || !s.source.CaughtUp || s.source.Paused != 0 {
		t.Errorf("before any instant, the nodes say %+v", s)
	}

	busy.Store(false)
	r.awaitSync()
	r.await("the problem's end", func(s status) bool { return s.source.Problem == wire.SyncProblem{} })
	r.wantEqual()
	r.stop()

	was := r.settled()
	busy.Store(true)
	r.start()
	r.awaitProblem("max-pause is 0")
	r.stop()
	r.wantStandby(was)
}
