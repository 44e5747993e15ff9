//go:build linux

package simulation

import (
	"os"
	"path"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/kubetest"
)

// machine is a node: its disks, and what its kubelet runs.
type machine struct {
	*world
	name string
	// root is the folder that stands for its /.
	root        string
	mountPoints []mountPoint
	// birthsMu is there because the controller's calls to a resident helper look births up.
	birthsMu sync.Mutex
	births   map[directoryID]*birth

	state machineState
	// outages counts the changes of state, so that the end of one outage does not end a later one.
	outages int
	// silenceNoticed says that Kubernetes has missed the kubelet for long enough to call the node NotReady.
	silenceNoticed bool
	bootID         string
	upkeep

	helpers  []*helper
	resident *resident
	apps     []*app
	dirty    []*dirtyFile
	// pauseLostAt is when a helper last left an app frozen.
	pauseLostAt time.Time
}

type machineState int

const (
	up machineState = iota
	// parted runs its pods, and reaches neither the API server nor other nodes.
	parted
	off
	gone
)

func (w *world) newMachine(name string, bases ...string) *machine {
	m := &machine{world: w, name: name, root: path.Join(w.folder, name), births: map[directoryID]*birth{}, bootID: w.newName("boot")}
	w.check(os.MkdirAll(m.root+"/proc/1", 0o755))
	w.check(os.MkdirAll(m.root+cgroupsDir+"/freezer", 0o755))
	for _, base := range bases {
		point := mountPoint{
			data:  &disk{machine: m, base: base, aside: m.root + base + ".data", shown: true},
			under: &disk{machine: m, base: base, aside: m.root + base + ".under"},
		}
		w.check(os.Mkdir(point.data.folder(), 0o755))
		// Otherwise the base path lies further down in the disk, and is missing with it.
		if w.chance(2) {
			w.check(os.Mkdir(point.under.folder(), 0o755))
		}
		m.mountPoints = append(m.mountPoints, point)
	}
	m.resident = &resident{machine: m}
	m.showMounts()
	node := kubetest.Node(name, name)
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: w.network.addHost(name)}}
	w.api.add(byKubernetes, node)
	return m
}

func (m *machine) disks() (disks []*disk) {
	for _, point := range m.mountPoints {
		disks = append(disks, point.data, point.under)
	}
	return disks
}

// scan follows each change to the machine's folders.
func (m *machine) scan() {
	for _, d := range m.disks() {
		if d.shown {
			d.scan()
		}
	}
	m.unchecked = true
}

func (m *machine) setState(state machineState) {
	m.state, m.silenceNoticed = state, false
	m.outages++
	m.logs.setSilent(m.name, state != up)
	m.network.setParted(m.name, state != up)
	m.resident.setUnreachable(state != up)
}

// part takes the machine's network.
func (m *machine) part() {
	m.setState(parted)
	m.resetConnections(anyNode)
}

func (m *machine) resetConnections(to func(node string) bool) {
	for _, h := range m.helpers {
		if h.process != nil {
			h.process.sockets.reset(to)
		}
	}
	if p := m.resident.process(); p != nil {
		p.sockets.reset(to)
	}
}

// sync is one round of the kubelet, or of Kubernetes' controllers for a node that has none.
func (m *machine) sync(stored []*corev1.Pod) {
	node := named[*corev1.Node](m.api, "", m.name)
	own := slices.DeleteFunc(slices.Clone(stored), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != m.name })
	if m.hasStandbys && node != nil {
		m.keepUp(node, own)
	}
	switch {
	case node == nil:
		for _, pod := range own {
			m.api.removeNow(pod)
		}
	case m.state == up:
		m.reportNode(node, corev1.ConditionTrue)
		m.syncHelpers(own)
		m.syncApps(own)
	case m.silenceNoticed:
		m.reportNode(node, corev1.ConditionUnknown)
	}
}

func (m *machine) reportNode(node *corev1.Node, ready corev1.ConditionStatus) {
	if kube.Ready(node) == (ready == corev1.ConditionTrue) && node.Status.NodeInfo.BootID == m.bootID {
		return
	}
	edit(m.api, byKubernetes, node, func(node *corev1.Node) {
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready, LastTransitionTime: stamp()}}
		node.Status.NodeInfo.BootID = m.bootID
	})
}

// halt ends all that runs on the machine, at once.
func (m *machine) halt() {
	m.setState(off)
	for _, a := range m.apps {
		a.unmount()
	}
	m.apps = nil
	for _, h := range m.helpers {
		h.signal()
	}
	m.resident.kill()
	for _, h := range m.helpers {
		h.powerOff()
	}
}

func (m *machine) boot() {
	m.setState(up)
	m.bootID = m.newName("boot")
}

// mountHostPath reports whether the kubelet finds the directory, or may make it.
func (m *machine) mountHostPath(source *corev1.HostPathVolumeSource) bool {
	dir := m.root + source.Path
	if _, err := os.Stat(dir); err == nil || valueOf(source.Type) != corev1.HostPathDirectoryOrCreate {
		return err == nil
	}
	m.check(os.MkdirAll(dir, 0o755))
	m.check(os.Chmod(dir, 0o755))
	m.noteBirth(dir).byKubelet = true
	m.detail("the kubelet makes %s:%s", m.name, source.Path)
	return true
}
