package podspec

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
)

// Labels of a helper pod.
const (
	LabelManagedBy   = "app.kubernetes.io/managed-by"
	LabelProvisioner = volume.Prefix + "provisioner"
	LabelAction      = volume.Prefix + "action"
	LabelPV          = volume.Prefix + "pv"
)

const maxPodName = 128

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// Name returns the name of a task's pod. Two subjects never share one.
func Name(template, provisioner string, t task.Task) string {
	name := template + "-" + string(t.Action) + "-" + t.Subject
	if t.Observes() {
		// A node, unlike a PV, may be the subject of two provisioners in one namespace.
		name += "-" + digest(provisioner)[:6]
	}
	if len(name) <= maxPodName && len(validation.IsDNS1123Subdomain(name)) == 0 {
		return name
	}
	return hashed(name, maxPodName)
}

// Slug returns text as it is if it can be both a label's value and an object's name, and else a readable stand-in.
func Slug(text string) string {
	if len(validation.IsDNS1123Label(text)) == 0 {
		return text
	}
	return hashed(text, validation.LabelValueMaxLength)
}

func hashed(text string, limit int) string {
	hash := digest(text)
	readable := notInName.ReplaceAllString(strings.ToLower(text), "-")
	readable = strings.Trim(readable[:min(len(readable), limit-len(hash)-1)], "-")
	return strings.TrimPrefix(readable+"-"+hash, "-")
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}

// Selector returns the labels that all of a provisioner's helpers have, and no other pod.
func Selector(provisioner string) labels.Set {
	return labels.Set{LabelManagedBy: task.Binary, LabelProvisioner: Slug(provisioner)}
}
