//go:build linux

package freezer_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"local-path-provisioner/internal/node/freezer"
	"local-path-provisioner/internal/node/freezer/freezertest"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

const uid, otherUID = "0a1b2c3d-1111-2222-3333-444455556666", "0a1b2c3d-1111-2222-3333-444455557777"

// TestMain makes the test binary a helper that freezes a pod and then hangs, if it is asked to.
func TestMain(m *testing.M) {
	if len(os.Args) == 5 && os.Args[1] == "freeze" {
		limit, _ := time.ParseDuration(os.Args[4])
		pause, err := freezer.Node{Cgroups: os.Args[2], Run: os.Args[3]}.Freeze([]string{uid}, limit)
		if err != nil {
			panic(err)
		}
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
		time.Sleep(time.Minute)
		_, _ = pause.End()
	}
	os.Exit(m.Run())
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	if wait.PollUntilContextTimeout(t.Context(), time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return done(), nil }) != nil {
		t.Fatalf("waited in vain for %s", what)
	}
}

// counter is a pod that appends to a file for ever.
type counter struct {
	*freezertest.Pod
	file string
}

func startCounter(t *testing.T, node *freezertest.Node, uid string) counter {
	t.Helper()
	c := counter{file: t.TempDir() + "/count"}
	c.Pod = node.NewPod(t, uid)
	process := c.Command("sh", "-c", `while :; do echo >>"$0"; sleep 0.001; done`, c.file)
	tt.Must(t, process.Start())
	go process.Wait() //nolint:errcheck // It is killed.
	c.awaitProgress(t)
	return c
}

func (c counter) count() int64 {
	info, err := os.Stat(c.file)
	if err != nil {
		return 0
	}
	return info.Size()
}

func (c counter) awaitProgress(t *testing.T) {
	t.Helper()
	before := c.count()
	await(t, "the pod to run", func() bool { return c.count() > before+5 })
}

func onEachLayout(t *testing.T, test func(*testing.T, *freezertest.Node, counter)) {
	t.Helper()
	for _, layout := range freezertest.Layouts() {
		t.Run(layout.String(), func(t *testing.T) {
			t.Parallel()
			node := freezertest.New(t, layout)
			test(t, node, startCounter(t, node, uid))
		})
	}
}

func TestOnlyTheNamedPodsStopAndOnlyUntilTheEnd(t *testing.T) {
	onEachLayout(t, func(t *testing.T, node *freezertest.Node, pod counter) {
		node.StartWatchdog(t)
		other := startCounter(t, node, otherUID)
		pause, err := node.Freeze([]string{uid, "one-that-has-ended"}, time.Minute)
		tt.Must(t, err)
		before := pod.count()
		if other.awaitProgress(t); pod.count() != before {
			t.Error("the pod ran during its pause")
		}
		if lasted, err := pause.End(); err != nil || lasted <= 0 {
			t.Errorf("the pause lasted %s: %v", lasted, err)
		}
		pod.awaitProgress(t)
		if _, err := node.Freeze([]string{"one-that-has-ended"}, time.Minute); !errors.Is(err, freezer.ErrNoPods) {
			t.Errorf("without any pod: %v", err)
		}
	})
}

func TestAPauseThatDidNotHoldSaysWhy(t *testing.T) {
	onEachLayout(t, func(t *testing.T, node *freezertest.Node, pod counter) {
		node.StartWatchdog(t)
		pause, err := node.Freeze([]string{uid}, 100*time.Millisecond)
		if err == nil {
			pod.awaitProgress(t)
			_, err = pause.End()
		}
		if !errors.Is(err, freezer.ErrTooLong) {
			t.Errorf("past the limit: %v", err)
		}
		pause, err = node.Freeze([]string{uid}, time.Minute)
		tt.Must(t, errors.Join(err, pod.Set(false)))
		pod.awaitProgress(t)
		if _, err := pause.End(); !errors.Is(err, freezer.ErrThawed) {
			t.Errorf("after another's thaw: %v", err)
		}
		pause, err = node.Freeze([]string{uid}, time.Minute)
		tt.Must(t, err)
		pod.Delete(t)
		if _, err := pause.End(); err != nil {
			t.Errorf("after the pod's end: %v", err)
		}
	})
}

// hangInPause returns a helper's process that has frozen the pod, and then been stopped itself.
func hangInPause(t *testing.T, node *freezertest.Node, limit string) *exec.Cmd {
	t.Helper()
	helper := exec.CommandContext(t.Context(), "/proc/self/exe", "freeze", node.Cgroups, node.Run, limit)
	helper.Stderr = os.Stderr
	tt.Must(t, helper.Start())
	var status syscall.WaitStatus
	_, err := syscall.Wait4(helper.Process.Pid, &status, syscall.WUNTRACED, nil)
	if err != nil || !status.Stopped() {
		t.Fatalf("the helper has not stopped: %v", err)
	}
	return helper
}

func kill(t *testing.T, helper *exec.Cmd) {
	t.Helper()
	tt.Must(t, helper.Process.Kill())
	_ = helper.Wait() // It was killed.
}

func TestTheWatchdogThawsForAHelperThatIsKilledOrHangs(t *testing.T) {
	onEachLayout(t, func(t *testing.T, node *freezertest.Node, pod counter) {
		node.StartWatchdog(t)
		helper := hangInPause(t, node, "1h")
		if _, pending, err := node.ThawAbandoned(); !pending || err != nil || !pod.Frozen() {
			t.Errorf("a pause within its limit was not left alone: %v", err)
		}
		kill(t, helper)
		pod.awaitProgress(t)

		defer kill(t, hangInPause(t, node, "3s"))
		pod.awaitProgress(t)
	})
}

func TestAWatchdogThatIsToldToEndThawsOnlyForItsOwnHelper(t *testing.T) {
	onEachLayout(t, func(t *testing.T, node *freezertest.Node, pod counter) {
		ctx, end := context.WithCancel(t.Context())
		ended := make(chan error, 1)
		go func() { ended <- node.Watch(ctx, func([]string, error) {}) }()
		helper := hangInPause(t, node, "1h")

		other := node.Node
		other.Helper = "another"
		if _, pending, err := other.ThawIfEnding(); !pending || err != nil || !pod.Frozen() {
			t.Errorf("another helper's end has ended the pause: %v", err)
		}
		end()
		pod.awaitProgress(t)
		kill(t, helper)
		tt.Must(t, <-ended)
	})
}

func TestTheNextHelperThawsWhenAllOfAPodIsLost(t *testing.T) {
	onEachLayout(t, func(t *testing.T, node *freezertest.Node, pod counter) {
		// A watchdog that looks at other cgroups is one that never gets to act.
		absent := *node
		absent.Cgroups = t.TempDir()
		stop := absent.StartWatchdog(t)
		helper := hangInPause(t, node, "1h")
		record, err := os.ReadFile(node.Run + "/pause")
		tt.Must(t, err)
		kill(t, helper)
		stop()
		tt.Must(t, os.WriteFile(node.Run+"/pause", record, 0o600))
		if !pod.Frozen() {
			t.Fatal("the pod runs already")
		}
		if thawed, pending, err := node.ThawAbandoned(); len(thawed) != 1 || pending || err != nil {
			t.Errorf("thawed %q, and a pause is pending: %t: %v", thawed, pending, err)
		}
		pod.awaitProgress(t)
	})
}

func TestNothingIsFrozenWithoutAWatchdog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		root := tt.New(t, "cgroups/freezer/pod"+uid+"/freezer.state", "run/")
		_, err := freezer.Node{Cgroups: root + "/cgroups", Run: root + "/run"}.Freeze([]string{uid}, time.Minute)
		tt.WantError(t, err, "watchdog does not run")
		if state, _ := os.ReadFile(root + "/cgroups/freezer/pod" + uid + "/freezer.state"); string(state) == "FROZEN" {
			t.Error("the pod is frozen")
		}
	})
}
