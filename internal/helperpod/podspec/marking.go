package podspec

import (
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
)

const annMarking = annFile + wire.MarkingFile

// MarkingOf returns nil for a pod that writes no mark.
func MarkingOf(pod *corev1.Pod) *wire.Marking {
	var marking wire.Marking
	if text, ok := pod.Annotations[annMarking]; !ok || json.Unmarshal([]byte(text), &marking) != nil {
		return nil
	}
	return &marking
}

// AddMarking puts wire.Mark ahead of a pod's steps. It is not one of the task's own, so it does not count as work on the volume.
func (in Install) AddMarking(pod *corev1.Pod, version *config.Version, t task.Task, marking wire.Marking) error {
	b := builder{Install: in, version: version, task: t, template: version.Template.Spec.Containers[0]}
	container, err := b.container(task.Step{Verb: wire.Mark})
	if err != nil {
		return err
	}
	pod.Spec.InitContainers = slices.Insert(pod.Spec.InitContainers, 0, container)
	file := scriptFiles(pod.Annotations, map[string]string{wire.MarkingFile: encode(marking)}).DownwardAPI.Items
	for _, volume := range pod.Spec.Volumes {
		if volume.Name == scriptVolume {
			volume.DownwardAPI.Items = append(volume.DownwardAPI.Items, file...)
		}
	}
	return nil
}
