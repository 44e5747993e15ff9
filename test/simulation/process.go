//go:build linux

package simulation

import (
	"context"
	"encoding/json"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/node"
)

// process is a helper's container, which is the node's real code in a goroutine.
type process struct {
	*machine
	verb wire.Verb
	// writes says that it has a base path mounted for writing.
	writes bool
	// files is the folder of what the kubelet gives it.
	files   string
	peer    string
	sockets *sockets
	cancel  context.CancelFunc
	begun   time.Time

	done chan struct{}
	// exit may be read once done is closed.
	exit corev1.ContainerStateTerminated
}

// annFile, followed by a name, is the annotation that the kubelet shows as that file.
const annFile = volume.Prefix + "file-"

func (h *helper) run(container corev1.Container) *process {
	ctx, cancel := context.WithCancel(context.Background())
	p := &process{
		machine: h.machine, verb: verbOf(container), files: path.Join(h.folder, h.newName("container")), cancel: cancel, begun: time.Now(), done: make(chan struct{}),
		sockets: &sockets{network: h.network, node: h.name, ip: h.status.PodIP}, exit: corev1.ContainerStateTerminated{ExitCode: exitKilled},
	}
	h.check(os.Mkdir(p.files, 0o755))
	inside := node.Container{
		RequestFile: p.files + "/request", MessageFile: p.files + "/message", PeerFile: p.files + "/peer", NodeProc: p.files + "/proc",
		Out: logWriter{&h.logs, logName{h.pod.UID, container.Name}}, Network: p.sockets,
	}
	var request wire.Request
	h.check(json.Unmarshal([]byte(h.pod.Annotations[annFile+"request"]), &request))
	p.shiftProofs(&request, h.pod)
	variables := map[string]string{}
	for _, variable := range container.Env {
		variables[variable.Name] = variable.Value
	}
	inside.Getenv = func(name string) string { return variables[name] }

	hasBase := false
	for _, mount := range container.VolumeMounts {
		switch source := hostPathOf(h.pod, mount.Name); {
		case source == "":
		case mount.MountPath == wire.HostRoot:
			inside.HostRoot = path.Join(h.root, source)
		case mount.MountPath == wire.SourceRoot:
			inside.SourceRoot = h.root + source
		case mount.MountPath == wire.NodeCgroups:
			inside.NodeCgroups = h.root + source
		case mount.MountPath == wire.NodeRun:
			inside.NodeRun = h.root + source
		case mount.MountPath == wire.NodeProc:
			h.showMounts()
			h.check(os.Symlink(h.root+source, inside.NodeProc))
		case mount.MountPath == source:
			p.writes, hasBase = !mount.ReadOnly, true
		default:
			h.t.Fatalf("the simulated kubelet cannot mount %s at %s", source, mount.MountPath)
		}
	}
	if hasBase {
		reroot(h.root, &request, variables)
	}
	text, err := json.Marshal(request)
	h.check(err)
	h.check(os.WriteFile(inside.RequestFile, text, 0o600))
	p.project(h.pod)
	go p.main(ctx, inside)
	return p
}

// verbOf takes a script to be the default one, which calls `volume create` or `volume delete`.
func verbOf(container corev1.Container) wire.Verb {
	if container.Command[0] == task.Binary {
		return wire.Verb(container.Command[2])
	}
	if path.Base(container.Command[1]) == string(task.Setup) {
		return wire.Create
	}
	return wire.Delete
}

func hostPathOf(pod *corev1.Pod, name string) string {
	i := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == name })
	return valueOf(pod.Spec.Volumes[i].HostPath).Path
}

// reroot stands for the mounts of base paths under their own names.
func reroot(root string, request *wire.Request, variables map[string]string) {
	paths := []*string{&request.Base, &request.Path, &request.Target}
	if request.Promotion != nil {
		paths = append(paths, &request.Promotion.From)
	}
	for i := range request.Snapshots {
		paths = append(paths, &request.Snapshots[i].Base, &request.Snapshots[i].Path)
	}
	for _, p := range paths {
		if *p != "" {
			*p = root + *p
		}
	}
	variables[wire.EnvBase], variables[wire.EnvDir] = root+variables[wire.EnvBase], root+variables[wire.EnvDir]
}

func (p *process) shiftProofs(request *wire.Request, pod *corev1.Pod) {
	p.shiftProof(request.Proof, request.Path)
	if request.SourceProof != nil {
		p.shiftProof(request.SourceProof, path.Join(hostPathOf(pod, "clone-source"), request.Source))
	}
	for i, source := range request.Snapshots {
		p.shiftProof(&request.Snapshots[i].Proof, source.Path)
	}
	for _, base := range request.Bases {
		for _, v := range base.Volumes {
			p.shiftProof(v.Proof, path.Join(base.Path, v.Dir))
		}
	}
}

func (p *process) main(ctx context.Context, inside node.Container) {
	defer kube.Offer(p.api.written, struct{}{})
	defer close(p.done)
	err := inside.Run(ctx, p.verb)
	message, _ := os.ReadFile(inside.MessageFile)
	p.exit = corev1.ContainerStateTerminated{Message: string(message)}
	if err != nil {
		p.exit.ExitCode = 1
	}
	if err != nil && len(message) == 0 {
		p.exit.Message = err.Error()
	}
	p.exit.Message = strings.ReplaceAll(p.exit.Message, p.root, "")
}

// project shows the one annotation that changes while a pod runs.
func (p *process) project(pod *corev1.Pod) { p.setPeer(pod.Annotations[annFile+"peer"]) }

func (p *process) setPeer(peer string) {
	if peer != p.peer {
		p.peer = peer
		p.check(os.WriteFile(p.files+"/peer.new", []byte(peer), 0o600))
		p.check(os.Rename(p.files+"/peer.new", p.files+"/peer"))
	}
}

func (p *process) finished() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// kill makes all fail that the process can be waiting for. A step that waits for nothing has either not begun or ended.
func (p *process) kill() {
	p.cancel()
	p.sockets.kill()
	p.check(unlessMissing(os.Remove(p.files + "/proc")))
	// A receiver that has no peer yet must come to dial.
	p.setPeer(`{"address":"killed:0"}`)
}

func (p *process) wait() {
	<-p.done
	p.cancel()
}
