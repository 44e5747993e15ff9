package volume

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"

	"local-path-provisioner/internal/api/wire"
)

// Recorded is what a metadata file, or an export's header, says of a claim and its PV. What it leaves out is zero.
type Recorded struct {
	PVOptions
	// Claim is the one that Labels and Annotations were on.
	Claim       Claim
	Labels      map[string]string
	Annotations map[string]string
	Class       string
	Archive     bool
	ArchiveFor  time.Duration
}

// AnnotationsFor returns the annotations of a new claim, in a map of its own.
func (r Recorded) AnnotationsFor(claim Claim) map[string]string {
	annotations := map[string]string{}
	maps.Copy(annotations, r.Annotations)
	if claim.String() != r.Claim.String() {
		// No manifest has this claim, so `kubectl apply --prune` would delete it.
		delete(annotations, corev1.LastAppliedConfigAnnotation)
	}
	return annotations
}

// ValidClaim reports whether a claim could have this namespace and name.
func ValidClaim(namespace, name string) bool {
	return len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) == 0
}

// ParseRecorded checks metadata, which comes from a disk or from flags. The error lists every value that is wrong.
func ParseRecorded(m wire.Metadata) (r Recorded, err error) {
	fail := func(format string, args ...any) { err = errors.Join(err, fmt.Errorf(format, args...)) }
	r.Labels, r.Class = m.Claim.Labels, m.StorageClass
	if problems := metavalidation.ValidateLabels(r.Labels, nil); len(problems) > 0 {
		fail("%.80q is not a label's key or value", fmt.Sprint(problems[0].BadValue))
	}
	r.Claim, r.Annotations = Claim{Namespace: m.Claim.Namespace, Name: m.Claim.Name}, lastingAnnotations(m.Claim.Annotations)
	if problems := apivalidation.ValidateAnnotations(r.Annotations, nil); len(problems) > 0 {
		fail("%.80q is not an annotation's key", fmt.Sprint(problems[0].BadValue))
	}
	if r.Class != "" && len(validation.IsDNS1123Subdomain(r.Class)) > 0 {
		fail("%.80q is not the name of a class", r.Class)
	}
	var modes, kind, policy, onDelete, size error
	for _, text := range m.AccessModes {
		mode, wrong := oneOf("access mode", text, corev1.ReadWriteOnce, corev1.ReadWriteOncePod, corev1.ReadWriteMany, corev1.ReadOnlyMany)
		if modes = errors.Join(modes, wrong); mode != "" && !slices.Contains(r.AccessModes, mode) {
			r.AccessModes = append(r.AccessModes, mode)
		}
	}
	r.Type, kind = oneOf("volume type", m.VolumeType, Local, HostPath)
	r.ReclaimPolicy, policy = oneOf("reclaim policy", m.ReclaimPolicy, corev1.PersistentVolumeReclaimRetain, corev1.PersistentVolumeReclaimDelete)
	m.OnDelete, onDelete = oneOf("onDelete", m.OnDelete, "delete", OnDeleteArchive)
	r.Archive = m.OnDelete == OnDeleteArchive
	if m.Size != "" {
		r.Capacity, size = parseSize(strings.TrimSpace(m.Size))
	}
	if m.ArchiveFor != "" {
		if r.ArchiveFor, _ = time.ParseDuration(m.ArchiveFor); r.ArchiveFor <= 0 {
			fail("archiveFor %.40q is not a time such as 168h", m.ArchiveFor)
		}
	}
	return r, errors.Join(err, modes, kind, policy, onDelete, size)
}

func oneOf[T ~string](what, text string, allowed ...T) (T, error) {
	for _, value := range append(allowed, "") {
		if strings.EqualFold(strings.TrimSpace(text), string(value)) {
			return value, nil
		}
	}
	return "", fmt.Errorf("%s %.40q is not one of %q", what, text, allowed)
}

// plainSize keeps a long exponent from the parser, which would work out every digit.
var plainSize = regexp.MustCompile(`^\+?[0-9.]{1,40}([A-Za-z]{0,2}|[eE][0-9]{1,2})$`)

func parseSize(text string) (resource.Quantity, error) {
	if plainSize.MatchString(text) {
		if size, err := resource.ParseQuantity(text); err == nil && size.Sign() > 0 {
			_, err = Bytes(size)
			return size, err
		}
	}
	return resource.Quantity{}, fmt.Errorf("%.40q is not a size such as 10Gi", text)
}
