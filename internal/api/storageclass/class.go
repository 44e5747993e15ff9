// Package storageclass reads a StorageClass's parameters, checks a claim against them, and renders their patterns.
package storageclass

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/volume"
)

// Class is a StorageClass, read.
type Class struct {
	*storagev1.StorageClass
	volume.Choices

	NodePath        string
	PathPattern     string
	UserPattern     string
	GroupPattern    string
	PermPattern     string
	NodeAffinityKey string
	// SingleNodeSharing accepts the many-pod access modes on a node's own disk.
	SingleNodeSharing bool
	// RecreateOnNodeLoss gives up a claim whose node is gone.
	RecreateOnNodeLoss bool

	// Warnings name the parameters that have no effect.
	Warnings []string
}

// Parse reads a class. The error lists every parameter that is wrong.
func Parse(sc *storagev1.StorageClass) (Class, error) {
	r := reader{sc: sc}
	c := Class{
		StorageClass:       sc,
		NodePath:           r.parameter("nodePath"),
		PathPattern:        r.parameter("pathPattern"),
		UserPattern:        r.parameterOrAnnotation("userPattern"),
		GroupPattern:       r.parameterOrAnnotation("groupPattern"),
		PermPattern:        r.parameterOrAnnotation("permPattern"),
		NodeAffinityKey:    cmp.Or(r.parameter("nodeAffinityKey"), corev1.LabelHostname),
		SingleNodeSharing:  r.flag("allowSingleNodeSharing"),
		RecreateOnNodeLoss: r.choice("onNodeLoss", "keep", "recreate"),
		Choices: volume.Choices{
			RequireBase: r.flag("requireBasePath"),
			RequireRoom: r.flag("requireRoom"),
			EnforceSize: r.flag("enforceSize"),
			Subvolume:   r.flag("subvolume"),
			Shareable:   r.lenientFlag("allowUnsafePathPattern"),
			Archive:     r.choice("onDelete", "delete", volume.OnDeleteArchive),
			ArchiveFor:  r.period("archiveFor"),
		},
	}
	c.RequireRoom = c.RequireRoom || c.EnforceSize
	if c.ArchiveFor > 0 && !c.Archive {
		r.fail("archiveFor needs onDelete: archive")
	}
	if c.EnforceSize && c.Shareable {
		r.fail("enforceSize cannot go with allowUnsafePathPattern, since a shared directory has no one size")
	}
	c.Warnings = slices.Concat(r.warnings, r.unknown())
	if len(r.problems) > 0 {
		return c, errors.New("class " + sc.Name + ": " + strings.Join(r.problems, "; "))
	}
	return c, nil
}

// WaitsForPod reports whether the scheduler chooses a claim's node.
func (c Class) WaitsForPod() bool {
	return c.VolumeBindingMode != nil && *c.VolumeBindingMode == storagev1.VolumeBindingWaitForFirstConsumer
}

// Allows reports whether allowedTopologies admits a node with these labels.
func (c Class) Allows(labels map[string]string) bool {
	fails := func(want corev1.TopologySelectorLabelRequirement) bool {
		value, has := labels[want.Key]
		return !has || !slices.Contains(want.Values, value)
	}
	return len(c.AllowedTopologies) == 0 || slices.ContainsFunc(c.AllowedTopologies, func(term corev1.TopologySelectorTerm) bool {
		return !slices.ContainsFunc(term.MatchLabelExpressions, fails)
	})
}

// reader records each parameter that is asked for, so that the rest can be reported as unknown.
type reader struct {
	sc                        *storagev1.StorageClass
	known, problems, warnings []string
}

func (r *reader) fail(format string, args ...any) {
	r.problems = append(r.problems, fmt.Sprintf(format, args...))
}

func (r *reader) parameter(key string) string {
	r.known = append(r.known, key)
	return strings.TrimSpace(r.sc.Parameters[key])
}

func (r *reader) parameterOrAnnotation(key string) string {
	return cmp.Or(r.parameter(key), strings.TrimSpace(r.sc.Annotations[key]))
}

func parseFlag(value string) (bool, error) {
	return strconv.ParseBool(strings.ToLower(cmp.Or(value, "false")))
}

func (r *reader) flag(key string) bool {
	value := r.parameter(key)
	on, err := parseFlag(value)
	if err != nil {
		r.fail(`%s is %q; write "true" or "false"`, key, value)
	}
	return on
}

// lenientFlag is for a key that existing classes may hold with any value, and whose safe reading is false.
func (r *reader) lenientFlag(key string) bool {
	value := r.parameterOrAnnotation(key)
	on, err := parseFlag(value)
	if err != nil {
		r.warnings = append(r.warnings, fmt.Sprintf(`class %s: %s is %q, which counts as "false"`, r.sc.Name, key, value))
	}
	return on
}

// choice reports whether the parameter has the other of its two values.
func (r *reader) choice(key, usual, other string) bool {
	value := cmp.Or(r.parameter(key), usual)
	if !strings.EqualFold(value, usual) && !strings.EqualFold(value, other) {
		r.fail("%s is %q; write %q or %q", key, value, usual, other)
	}
	return strings.EqualFold(value, other)
}

func (r *reader) period(key string) time.Duration {
	value := r.parameter(key)
	if value == "" {
		return 0
	}
	period, err := time.ParseDuration(value)
	if err != nil || period <= 0 {
		r.fail("%s is %q; write a positive time in hours, minutes or seconds, such as 168h", key, value)
	}
	return period
}

func (r *reader) unknown() []string {
	var warnings []string
	for _, key := range slices.Sorted(maps.Keys(r.sc.Parameters)) {
		if slices.Contains(r.known, key) {
			continue
		}
		warning := fmt.Sprintf("class %s: parameter %q is unknown and has no effect", r.sc.Name, key)
		if strings.EqualFold(key, annDefaultVolumeType) {
			warning += "; " + annDefaultVolumeType + " is an annotation of the class"
		} else if nearest, ok := config.Nearest(key, r.known); ok {
			warning += fmt.Sprintf("; did you mean %q?", nearest)
		}
		warnings = append(warnings, warning)
	}
	return warnings
}
