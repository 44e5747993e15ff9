package podspec

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
)

// AnnTask is the annotation that holds a helper's Metadata.
const AnnTask = volume.Prefix + "task"

// Metadata is the durable record of a task, from which a later controller adopts or undoes it. Fields are only ever added.
type Metadata struct {
	Action  task.Action   `json:"action"`
	Subject string        `json:"subject"`
	Volume  volume.Volume `json:"volume"`
	// Asked is a digest of the request of a task that is not durable.
	Asked string `json:"asked,omitempty"`
	Steps []Step `json:"steps"`
	// Records says that one of the steps is sure to write the volume's metadata file.
	Records bool `json:"records,omitempty"`
	// Limit is the task's.
	Limit time.Duration `json:"limit,omitempty"`
}

// Step says which container runs a step.
type Step struct {
	Name      string `json:"name"`
	Container string `json:"container"`
}

// MetadataOf reads a helper pod's metadata.
func MetadataOf(pod *corev1.Pod) (Metadata, error) {
	metadata, err := ParseMetadata(pod.Annotations[AnnTask])
	if err != nil {
		return Metadata{}, fmt.Errorf("pod %s: annotation %s: %w", pod.Name, AnnTask, err)
	}
	return metadata, nil
}

// ParseMetadata reads the value of AnnTask, which jobs and marks have too.
func ParseMetadata(text string) (Metadata, error) {
	var metadata Metadata
	if err := json.Unmarshal([]byte(text), &metadata); err != nil {
		return Metadata{}, err
	}
	if len(metadata.Steps) == 0 {
		return Metadata{}, errors.New("it lists no steps")
	}
	return metadata, nil
}

// Encode returns the value of AnnTask.
func (m Metadata) Encode() string { return encode(m) }

// Matches reports whether the recorded work is the task's, so that its result may stand for the task's.
func (m Metadata) Matches(t task.Task) bool {
	was, now := m.Volume, t.Volume
	return m.Action == t.Action && m.Subject == t.Subject && m.Asked == asked(t) &&
		was.UID == now.UID && was.Claim == now.Claim && was.SamePlace(now) &&
		was.EnforceSize == now.EnforceSize && was.Making.Source == now.Making.Source &&
		slices.Equal(was.Making.Subpaths, now.Making.Subpaths)
}

func asked(t task.Task) string {
	if t.Action.Durable() {
		return ""
	}
	return digest(encode(t.Request))
}

// encode is for this package's plain structs, which always have a JSON form.
func encode(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}
