package podspec

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/record"
	"local-path-provisioner/internal/task"
)

// AnnTask is the annotation that holds a helper's Note.
const AnnTask = record.Prefix + "task"

// Note is the durable record of a task, from which a later controller adopts or undoes it. Fields are only ever added.
type Note struct {
	Action  task.Action   `json:"action"`
	Subject string        `json:"subject"`
	Volume  record.Volume `json:"volume"`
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

// NoteOf reads a helper's note.
func NoteOf(pod *corev1.Pod) (Note, error) {
	var note Note
	if err := json.Unmarshal([]byte(pod.Annotations[AnnTask]), &note); err != nil {
		return Note{}, fmt.Errorf("pod %s: annotation %s: %w", pod.Name, AnnTask, err)
	}
	if len(note.Steps) == 0 {
		return Note{}, fmt.Errorf("pod %s: annotation %s lists no steps", pod.Name, AnnTask)
	}
	return note, nil
}

// Matches reports whether the noted work is the task's, so that its result may stand for the task's.
func (n Note) Matches(t task.Task) bool {
	was, now := n.Volume, t.Volume
	return n.Action == t.Action && n.Subject == t.Subject && n.Asked == asked(t) &&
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
