//go:build linux

package simulation

import (
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"local-path-provisioner/internal/api/volume"
)

// app is a workload's pod as its kubelet has it. It writes to its volumes when it starts, when it is told to, and when it is stopped.
type app struct {
	*machine
	pod *corev1.Pod
	// startsAt and stopsAt are a moment after the kubelet has seen the reason.
	startsAt, stopsAt time.Time
	// triedAt is the count of writes to PVs and claims at its last try to start.
	triedAt int
	// mounts is empty until it runs.
	mounts []appMount
	// busyAt is when it last wrote its busyFiles.
	busyAt time.Time
}

// appMount holds its directory open, and so follows a rename as a bind mount does.
type appMount struct {
	claim string
	dir   *os.File
}

func (m appMount) path() string { return fmt.Sprint("/proc/self/fd/", m.dir.Fd()) }

func (m *machine) syncApps(stored []*corev1.Pod) {
	m.apps = slices.DeleteFunc(m.apps, func(a *app) bool {
		deleted := !slices.ContainsFunc(stored, func(pod *corev1.Pod) bool { return pod.UID == a.pod.UID })
		if deleted {
			a.unmount()
		}
		return deleted
	})
	for _, pod := range stored {
		if pod.Namespace != tenant {
			continue
		}
		i := slices.IndexFunc(m.apps, func(a *app) bool { return a.pod.UID == pod.UID })
		if i < 0 {
			i, m.apps = len(m.apps), append(m.apps, &app{machine: m, pod: pod, startsAt: time.Now().Add(m.between(0, time.Second))})
		}
		m.apps[i].sync(pod)
	}
}

func (a *app) sync(pod *corev1.Pod) {
	if pod.DeletionTimestamp != nil && a.stopsAt.IsZero() {
		a.stopsAt = time.Now().Add(a.between(0, time.Second))
	}
	switch now := time.Now(); {
	case now.Before(a.stopsAt):
		a.wakeAt(a.stopsAt)
	case !a.stopsAt.IsZero():
		a.write()
		a.unmount()
		a.api.removeNow(pod)
	case now.Before(a.startsAt):
		a.wakeAt(a.startsAt)
	case len(a.mounts) == 0:
		a.start()
	}
	a.keepBusy()
	a.report(pod)
}

func (a *app) report(pod *corev1.Pod) {
	running := len(a.mounts) > 0
	if running == (len(pod.Status.ContainerStatuses) > 0) {
		return
	}
	edit(a.api, byKubernetes, pod, func(pod *corev1.Pod) {
		pod.Status.ContainerStatuses = nil
		if running {
			pod.Status.Phase = corev1.PodRunning
			pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}
		}
	})
}

// start does nothing unless all the pod's volumes can be mounted.
func (a *app) start() {
	if a.triedAt == a.writes {
		return
	}
	a.triedAt = a.writes
	var dirs []string
	for _, name := range claimsOf(a.pod) {
		claim := a.api.claim(name)
		if claim == nil || claim.Status.Phase != corev1.ClaimBound || claim.DeletionTimestamp != nil {
			return
		}
		pv := a.api.pv(claim.Spec.VolumeName)
		if pv == nil || storagehelpers.CheckNodeAffinity(pv, map[string]string{corev1.LabelHostname: a.name}) != nil || !a.mountVolume(pv) {
			return
		}
		dirs = append(dirs, a.root+volume.PathOf(pv))
	}
	for i, claim := range claimsOf(a.pod) {
		dir, err := os.Open(dirs[i])
		a.check(err)
		a.mounts = append(a.mounts, appMount{claim: claim, dir: dir})
	}
	a.makeCgroup()
	a.showMounts()
	a.write()
}

func (a *app) mountVolume(pv *corev1.PersistentVolume) bool {
	// The kubelet's directories are known by their owner, root. Where it cannot be that, it makes none.
	if pv.Spec.HostPath != nil && os.Geteuid() == 0 {
		return a.mountHostPath(pv.Spec.HostPath)
	}
	return a.mountHostPath(&corev1.HostPathVolumeSource{Path: volume.PathOf(pv)})
}

func (a *app) unmount() {
	if len(a.mounts) == 0 {
		return
	}
	for _, mount := range a.mounts {
		a.check(mount.dir.Close())
	}
	a.mounts = nil
	a.check(os.RemoveAll(path.Dir(a.freezerFile())))
	a.showMounts()
}

func (a *app) write() {
	if a.frozen() {
		return
	}
	now := write{at: time.Now(), step: a.newName("step"), cutOff: a.state != up || !a.renewed.IsZero()}
	for _, mount := range a.mounts {
		a.append(mount, now)
	}
	if len(a.mounts) > 0 {
		a.scan()
	}
}

func (a *app) append(mount appMount, now write) {
	logPath := path.Join(mount.path(), logFile)
	if _, err := os.Stat(logPath); err != nil && a.noteBirth(mount.path()).byKubelet {
		// What is written to the kubelet's empty directory is not the volume, and must never take its place.
		a.check(unlessMissing(os.WriteFile(path.Join(mount.path(), "stray"), []byte("x"), 0o644)))
		a.detail("%s writes to the kubelet's directory on %s", mount.claim, a.name)
		return
	}
	file, err := os.OpenFile(logPath, os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		// The directory has been removed under the pod.
		a.check(unlessMissing(err))
		return
	}
	before, err := io.ReadAll(file)
	a.check(err)
	name := a.newName("w")
	a.standbys.written[name] = now
	entry := name + " "
	_, err = file.WriteString(entry)
	a.check(err)
	after := history(string(before) + entry)
	a.detail("%s on %s now holds [%s]", mount.claim, a.name, after)
	a.ledger.wrote(mount.claim, after)
	a.track(file, mount.claim, history(before), after)
}

// showMounts writes what the node's /proc says of the pods' mounts.
func (m *machine) showMounts() {
	var text strings.Builder
	for _, a := range m.apps {
		for _, mount := range a.mounts {
			dir, err := os.Readlink(mount.path())
			m.check(err)
			var stat unix.Stat_t
			m.check(unix.Stat(mount.path(), &stat))
			device := uint64(stat.Dev) //nolint:unconvert // It is narrower on some architectures.
			fmt.Fprintf(&text, "2 1 %d:%d %s /data rw\n", unix.Major(device), unix.Minor(device), m.withinFilesystem(dir))
		}
	}
	m.check(os.WriteFile(m.root+"/proc/1/mountinfo", []byte(text.String()), 0o644))
}

var ownMounts = sync.OnceValues(procfs.GetMounts)

func (m *machine) withinFilesystem(dir string) string {
	mounts, err := ownMounts()
	m.check(err)
	deepest := &procfs.MountInfo{}
	for _, mount := range mounts {
		if volume.Within(mount.MountPoint, dir) && len(mount.MountPoint) >= len(deepest.MountPoint) {
			deepest = mount
		}
	}
	return path.Join(deepest.Root, strings.TrimPrefix(dir, deepest.MountPoint))
}
