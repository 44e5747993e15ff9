package node

import (
	"encoding/json"
	"errors"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/changes"
	"local-path-provisioner/internal/node/fstree"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

// afterPreCopy returns a move whose file "bulk" was old enough to be trusted when it was copied.
func afterPreCopy(t *testing.T) *twoNodes {
	t.Helper()
	n := newMove(t)
	base, err := fstree.Open(n.from)
	tt.Must(t, err)
	defer base.Close()
	signs := changes.Test(base)
	if !signs.Times {
		t.Skip("this filesystem does not show what has changed")
	}
	time.Sleep(signs.SettlesIn(changes.Now()))
	n.mustTransfer(wire.PreCopy)
	if _, err := os.Stat(n.stateFile()); err != nil {
		t.Skipf("the disk has no space for a manifest: %v", err)
	}
	return n
}

func (n *twoNodes) stateFile() string {
	return n.from + "/" + wire.SnapshotDir + "/pv.move/manifest.json"
}

func (n *twoNodes) editClock(edit func(*changes.Clock)) {
	n.Helper()
	var state struct {
		Format, Target json.RawMessage
		Clock          changes.Clock
	}
	text, err := os.ReadFile(n.stateFile())
	tt.Must(n.T, errors.Join(err, json.Unmarshal(text, &state)))
	edit(&state.Clock)
	text, err = json.Marshal(state)
	tt.Must(n.T, errors.Join(err, os.WriteFile(n.stateFile(), text, 0o600)))
}

// watchReads returns a function that reports whether a file has been read since.
func watchReads(t *testing.T, file string) func() bool {
	t.Helper()
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	tt.Must(t, err)
	t.Cleanup(func() { tt.Must(t, unix.Close(fd)) })
	_, err = unix.InotifyAddWatch(fd, file, unix.IN_ACCESS)
	tt.Must(t, err)
	return func() bool {
		n, _ := unix.Read(fd, make([]byte, 1<<10))
		return n > 0
	}
}

func TestALastPassReadsOnlyWhatItCannotKnow(t *testing.T) {
	for name, test := range map[string]struct {
		meanwhile                func(*twoNodes)
		verify                   bool
		readsSource, readsTarget bool
	}{
		"nothing has changed":    {meanwhile: func(*twoNodes) {}},
		"the file has changed":   {meanwhile: func(n *twoNodes) { writeRandom(n.T, n.from+"/v/bulk", bulkBytes) }, readsSource: true},
		"the clock has stepped":  {meanwhile: func(n *twoNodes) { n.editClock(func(c *changes.Clock) { c.Booted += time.Hour }) }, readsSource: true},
		"the node has rebooted":  {meanwhile: func(n *twoNodes) { n.editClock(func(c *changes.Clock) { c.BootID = "earlier" }) }, readsSource: true, readsTarget: true},
		"the target was touched": {meanwhile: func(n *twoNodes) { writeRandom(n.T, n.to+"/v/bulk", bulkBytes) }, readsSource: true, readsTarget: true},
		"it is to verify":        {meanwhile: func(*twoNodes) {}, verify: true, readsSource: true, readsTarget: true},
	} {
		t.Run(name, func(t *testing.T) {
			n := afterPreCopy(t)
			test.meanwhile(n)
			tt.Add(t, n.from, "v/new")
			readSource, readTarget := watchReads(t, n.from+"/v/bulk"), watchReads(t, n.to+"/v/bulk")
			tt.Must(t, errors.Join(n.finish(n.startWith(wire.Transfer{Kind: wire.LastPass, Verify: test.verify}))))
			if source, target := readSource(), readTarget(); source != test.readsSource || target != test.readsTarget {
				t.Errorf("it read the source: %t, and the target: %t", source, target)
			}
			wantSameFile(t, n.to+"/v/bulk", n.from+"/v/bulk")
			wantSameFile(t, n.to+"/v/new", n.from+"/v/new")
			if _, err := os.Stat(n.from + "/" + wire.SnapshotDir); !os.IsNotExist(err) {
				t.Errorf("something stays aside: %v", err)
			}
		})
	}
}

func TestTidyRemovesWhatAMoveHasLeft(t *testing.T) {
	n := afterPreCopy(t)
	do(t, wire.Request{Base: n.from}, wire.Tidy)
	tt.Stat(t, n.stateFile())
	do(t, wire.Request{Base: n.from, Owner: "pv"}, wire.Tidy)
	if _, err := os.Stat(n.from + "/" + wire.SnapshotDir); !os.IsNotExist(err) {
		t.Errorf("something stays aside: %v", err)
	}
}
