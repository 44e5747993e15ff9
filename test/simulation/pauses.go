//go:build linux

package simulation

import (
	"encoding/json"
	"fmt"
	"os"
	"path"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

// This file has a machine's cgroups, which are plain files with the names of version 1, and the workloads that a clone must pause.

const cgroupsDir = "/sys/fs/cgroup"

// busyFiles are the first and the last that a pass comes to. A busy app gives both the same new content in one step.
var busyFiles = []string{"a-busy", "z-busy"}

// busyState is what a directory's busyFiles hold.
type busyState [2]string

func (b busyState) torn() bool { return b[0] != b[1] }

func readBusy(dir string) (state busyState) {
	for i, name := range busyFiles {
		content, _ := os.ReadFile(path.Join(dir, name))
		state[i] = string(content)
	}
	return state
}

func (a *app) cgroup() string { return "pod" + string(a.pod.UID) }

func (a *app) freezerFile() string {
	return path.Join(a.root, cgroupsDir, "freezer", a.cgroup(), "freezer.state")
}

func (a *app) makeCgroup() {
	a.check(os.MkdirAll(path.Dir(a.freezerFile()), 0o755))
	a.check(os.WriteFile(a.freezerFile(), []byte("THAWED"), 0o644))
}

func (a *app) frozen() bool {
	state, _ := os.ReadFile(a.freezerFile())
	return string(state) == "FROZEN"
}

// keepBusy has the app write all the time while a helper on its machine may pause it.
func (a *app) keepBusy() {
	if len(a.mounts) == 0 || !slices.ContainsFunc(a.helpers, func(h *helper) bool { return h.watchdog != nil && h.process != nil }) {
		return
	}
	const every = 40 * time.Millisecond
	if a.wakeAt(time.Now().Add(every)); a.frozen() || time.Since(a.busyAt) < every {
		return
	}
	a.busyAt = time.Now()
	content := []byte(a.newName("busy"))
	for _, mount := range a.mounts {
		if _, err := os.Stat(path.Join(mount.path(), logFile)); err != nil {
			continue
		}
		for _, name := range busyFiles {
			a.check(unlessMissing(os.WriteFile(path.Join(mount.path(), name), content, 0o644)))
		}
	}
}

// checkPausedClone follows a claim's first PV.
func (w *world) checkPausedClone(pv *corev1.PersistentVolume, claim string) {
	c := w.ledger.inUse(claim)
	if volume.FromPV(pv).Copy != wire.Paused || c.disk == nil || !c.disk.shown || c.disk.destroyed {
		return
	}
	if busy := readBusy(c.folder()); busy.torn() {
		w.ledger.violated(claim, "TORN CLONE: %s is said to be of one instant, and has both of %q", claim, busy)
	}
	w.count("a clone was paused")
}

// losePause leaves a node as a helper does whose whole pod is lost during a pause. A goroutine cannot be killed at that point.
func (w *world) losePause() bool {
	m := w.victim()
	if m == nil {
		return false
	}
	a := pick(w, slices.DeleteFunc(slices.Clone(m.apps), func(a *app) bool { return len(a.mounts) == 0 }))
	if a == nil || slices.ContainsFunc(m.apps, (*app).frozen) {
		return false
	}
	w.step("a helper that has frozen %s on %s is lost", a.pod.Name, m.name)
	record, err := json.Marshal(map[string]any{"cgroups": []string{a.cgroup()}})
	w.check(err)
	w.check(os.MkdirAll(m.root+wire.RunDir, 0o755))
	w.check(os.WriteFile(m.root+wire.RunDir+"/pause", record, 0o600))
	w.check(os.WriteFile(a.freezerFile(), []byte("FROZEN"), 0o644))
	m.pauseLostAt = time.Now()
	return true
}

// checkThawed is the third invariant: no pod is frozen once a helper that began after the loss of a pause has ended.
func (p *process) checkThawed() {
	if !p.begun.After(p.pauseLostAt) {
		return
	}
	if i := slices.IndexFunc(p.apps, (*app).frozen); i >= 0 && !p.othersMayPause() {
		message := fmt.Sprintf("LEFT FROZEN: %s is frozen after %s has run on %s", p.apps[i].pod.Name, p.verb, p.name)
		p.step("%s", message)
		p.t.Fatalf("seed %d: %s", p.seed, message)
	}
	if !p.pauseLostAt.IsZero() {
		p.pauseLostAt = time.Time{}
		p.count("a lost pause was ended")
	}
}

// othersMayPause is true while another helper runs, since a machine that goes down ends its helpers one after the other.
func (p *process) othersMayPause() bool {
	return slices.ContainsFunc(p.helpers, func(h *helper) bool { return h.watchdog != nil && h.process != nil && h.process != p })
}
