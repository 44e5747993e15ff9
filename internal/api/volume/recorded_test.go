package volume

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/wire"
)

func TestRecordedValuesAreReadAsPeopleTypeThem(t *testing.T) {
	r, err := ParseRecorded(wire.Metadata{Size: " 1.5Gi ", AccessModes: []string{"readwriteonce", " ReadWriteOnce", ""}, VolumeType: "hostpath", OnDelete: "Archive", ArchiveFor: "90m"})
	if got := fmt.Sprintln(&r.Capacity, r.AccessModes, r.Type, r.Archive, r.ArchiveFor); err != nil || got != "1536Mi [ReadWriteOnce] hostPath true 1h30m0s\n" {
		t.Errorf("got %s and %v", got, err)
	}
}

func TestAWrongRecordedValueIsNamedAndSafeToPrint(t *testing.T) {
	for want, m := range map[string]wire.Metadata{
		"not a size":               {Size: "1e-1000000000"},
		`"-1Gi" is not`:            {Size: "-1Gi"},
		`"10GB" is not`:            {Size: "10GB"},
		"more than a volume":       {Size: "9e30"},
		"access mode":              {AccessModes: []string{"RWO"}},
		"volume type":              {VolumeType: "nfs"},
		"reclaim policy":           {ReclaimPolicy: "Recycle"},
		"archiveFor":               {ArchiveFor: "7d"},
		"not the name of a class":  {StorageClass: "\x1b[2J"},
		"not an annotation's key":  {Claim: wire.ClaimMetadata{Annotations: map[string]string{"\x1b[2J": ""}}},
		"is not a label's key or ": {Claim: wire.ClaimMetadata{Labels: map[string]string{"a": "\x1b[2J"}}},
	} {
		if _, err := ParseRecorded(m); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\x1b") {
			t.Errorf("want %q, got %q", want, err)
		}
	}
}

func TestAnnotationsComeBackWithoutThoseOfOneBinding(t *testing.T) {
	want := map[string]string{"meta.helm.sh/release-name": "shop", AnnSubpaths: "a,b", corev1.LastAppliedConfigAnnotation: "{}", "empty": ""}
	claim := metav1.ObjectMeta{Namespace: "shop", Name: "db", Annotations: map[string]string{
		AnnBindCompleted: "yes", AnnSelectedNode: "n", corev1.BetaStorageClassAnnotation: "old", Prefix + "move": "n",
		// As JSON it has six times this length.
		"large": strings.Repeat("<", maxAnnotationBytes/2),
	}}
	maps.Copy(claim.Annotations, want)
	m := Volume{}.Metadata(PVOptions{}, claim)
	if !maps.Equal(m.Claim.Annotations, want) {
		t.Errorf("recorded %.50q", m.Claim.Annotations)
	}
	// As if someone had edited the file.
	m.Size, m.Claim.Annotations[AnnBindCompleted] = "1Gi", "yes"
	r, err := ParseRecorded(*m)
	if got := r.AnnotationsFor(Claim{Namespace: "shop", Name: "db"}); err != nil || !maps.Equal(got, want) {
		t.Errorf("got %q and %v", got, err)
	}
	delete(want, corev1.LastAppliedConfigAnnotation)
	if got := r.AnnotationsFor(Claim{Namespace: "shop", Name: "copy"}); !maps.Equal(got, want) {
		t.Errorf("under another name: %q", got)
	}
}
