package podspec

import (
	"maps"
	"path"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

const (
	dataVolume   = "data"
	scriptVolume = "script"
	sourceVolume = "clone-source"
	procVolume   = "node-proc"
	rootVolume   = "node-root"

	scriptDir = "/script"
	// annFile, followed by a name, is the annotation that becomes that file in scriptDir.
	annFile = volume.Prefix + "file-"

	// criOStorage is where CRI-O keeps containers. It makes any mount that holds this HostToContainer, and then refuses RecursiveReadOnly for it.
	criOStorage = "/var/lib/containers/storage"
)

func scriptMount() corev1.VolumeMount {
	return corev1.VolumeMount{Name: scriptVolume, MountPath: scriptDir, ReadOnly: true}
}

// readOnlyMount returns a mount of the node's dir. The mounts below that are read-only too, where no runtime would refuse it.
func readOnlyMount(name, dir, at string) corev1.VolumeMount {
	mount := corev1.VolumeMount{Name: name, MountPath: at, ReadOnly: true}
	if dir != "/" && !volume.Within(dir, criOStorage) {
		mount.RecursiveReadOnly = new(corev1.RecursiveReadOnlyIfPossible)
	}
	return mount
}

func (b builder) builtinMounts(verb wire.Verb) []corev1.VolumeMount {
	if onlyThaws(verb) {
		return []corev1.VolumeMount{scriptMount()}
	}
	if b.task.Walks() && !b.task.PrivateMounts {
		// A disk that is unmounted on the node then leaves this pod too.
		return []corev1.VolumeMount{scriptMount(), following(dataVolume, wire.HostRoot, true)}
	}
	if b.task.Observes() {
		return []corev1.VolumeMount{scriptMount(), readOnlyMount(dataVolume, "/", wire.HostRoot)}
	}
	// A step that reads a volume writes to its base too: it tests the filesystem there, and puts changes aside.
	base, source := b.task.Volume.Root(), b.task.Volume.Making.Source.Base
	mounts := []corev1.VolumeMount{scriptMount(), {Name: dataVolume, MountPath: base}}
	for i, other := range b.otherBases() {
		mounts = append(mounts, corev1.VolumeMount{Name: otherVolume(i), MountPath: other})
	}
	if b.checksMounts() {
		mounts = append(mounts, readOnlyMount(procVolume, "/proc", wire.NodeProc))
	}
	if b.task.Request.Settle {
		mounts = append(mounts, readOnlyMount(rootVolume, "/", wire.HostRoot))
	}
	if verb == wire.Copy {
		mounts = append(mounts, corev1.VolumeMount{Name: sourceVolume, MountPath: wire.SourceRoot})
	}
	if verb == wire.Limit && b.task.Request.Snapshot {
		mounts = append(mounts, readOnlyMount(sourceVolume, source, wire.SourceRoot))
	}
	return mounts
}

// otherBases returns those that a group's volumes have besides the first one's.
func (b builder) otherBases() (bases []string) {
	if stream := b.task.Request.Stream; stream != nil {
		for _, member := range stream.Group {
			bases = append(bases, member.Base)
		}
	}
	for _, source := range b.task.Request.Snapshots {
		bases = append(bases, source.Base)
	}
	slices.Sort(bases)
	return slices.DeleteFunc(slices.Compact(bases), func(base string) bool { return base == b.task.Volume.Root() })
}

func otherVolume(i int) string { return dataVolume + "-" + strconv.Itoa(i+1) }

// checksMounts reports whether the task looks at the mounts of its node's processes. A last pass must see that none has
// the volume, and a pre-copy finds out, before any pod is evicted, whether the last pass will be allowed to look.
func (b builder) checksMounts() bool {
	return b.task.Action == task.Send && b.task.Request.Transfer.Kind != wire.Clone
}

// mount adds the volumes that the steps' mounts name.
func (b builder) mount(pod *corev1.Pod) {
	v := b.task.Volume
	data := hostPath(dataVolume, v.Root(), corev1.HostPathDirectoryOrCreate)
	switch {
	case b.task.Observes():
		data = hostPath(dataVolume, "/", corev1.HostPathDirectory)
	case v.RequireBase || b.task.Action == task.Send:
		data = hostPath(dataVolume, v.Root(), corev1.HostPathDirectory)
	}
	pod.Spec.Volumes = append(slices.DeleteFunc(pod.Spec.Volumes, func(theirs corev1.Volume) bool {
		return theirs.Name == dataVolume || theirs.Name == scriptVolume
	}), data, b.files(pod.Annotations))
	for i, base := range b.otherBases() {
		pod.Spec.Volumes = append(pod.Spec.Volumes, hostPath(otherVolume(i), base, corev1.HostPathDirectory))
	}
	if b.checksMounts() {
		pod.Spec.Volumes = append(pod.Spec.Volumes, hostPath(procVolume, "/proc", corev1.HostPathDirectory))
	}
	if b.task.Request.Settle {
		pod.Spec.Volumes = append(pod.Spec.Volumes, hostPath(rootVolume, "/", corev1.HostPathDirectory))
	}
	if b.task.Request.Source != "" {
		pod.Spec.Volumes = append(pod.Spec.Volumes, hostPath(sourceVolume, v.Making.Source.Base, corev1.HostPathDirectory))
	}
}

func hostPath(name, dir string, kind corev1.HostPathType) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: dir, Type: &kind}}}
}

// files returns the volume that holds the task's scripts and request.
func (b builder) files(annotations map[string]string) corev1.Volume {
	files := map[string]string{path.Base(wire.RequestFile): encode(b.task.Request)}
	if b.script() != "" {
		files[string(task.Setup)], files[string(task.Teardown)] = b.version.Setup, b.version.Teardown
	}
	if b.task.Request.Transfer != nil {
		files[path.Base(wire.PeerFile)] = ""
	}
	return scriptFiles(annotations, files)
}

// scriptFiles puts files in annotations, and returns the volume that shows them.
// Unlike a ConfigMap they change only if we patch the pod, and unlike arguments the kubelet does not rewrite them.
func scriptFiles(annotations, files map[string]string) corev1.Volume {
	source := &corev1.DownwardAPIVolumeSource{DefaultMode: new(int32(0o555))}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		annotations[annFile+name] = files[name]
		source.Items = append(source.Items, corev1.DownwardAPIVolumeFile{
			Path: name, FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.annotations['" + annFile + name + "']"},
		})
	}
	return corev1.Volume{Name: scriptVolume, VolumeSource: corev1.VolumeSource{DownwardAPI: source}}
}

// avoidKubeletTraps fixes two shapes that an unsafe template could give the pod: a claim in two volume entries,
// which never starts, and a termination message under a Bidirectional mount, which leaks a mount on the node.
func avoidKubeletTraps(spec *corev1.PodSpec) {
	merged := mergeClaimVolumes(spec)
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			containers[i].TerminationMessagePath = wire.MessageFile
			for j := range containers[i].VolumeMounts {
				mount := &containers[i].VolumeMounts[j]
				if into, ok := merged[mount.Name]; ok {
					mount.Name = into
				}
				at := path.Join("/", mount.MountPath)
				if mount.MountPropagation != nil && *mount.MountPropagation == corev1.MountPropagationBidirectional &&
					volume.Within(at, wire.MessageFile) {
					mount.MountPropagation = new(corev1.MountPropagationHostToContainer)
				}
			}
		}
	}
}

// mergeClaimVolumes keeps the first entry for each claim, and maps the name of each other to that one's.
func mergeClaimVolumes(spec *corev1.PodSpec) map[string]string {
	first, merged := map[string]string{}, map[string]string{}
	spec.Volumes = slices.DeleteFunc(spec.Volumes, func(volume corev1.Volume) bool {
		if volume.PersistentVolumeClaim == nil {
			return false
		}
		kept, again := first[volume.PersistentVolumeClaim.ClaimName]
		if again {
			merged[volume.Name] = kept
		} else {
			first[volume.PersistentVolumeClaim.ClaimName] = volume.Name
		}
		return again
	})
	return merged
}

// PeerAnnotations fill in a pod's wire.PeerFile.
func PeerAnnotations(peer wire.Peer) map[string]string {
	return map[string]string{annFile + path.Base(wire.PeerFile): encode(peer)}
}
