package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clienttesting "k8s.io/client-go/testing"

	"local-path-provisioner/internal/cli/doctor"
)

// newStoppedCluster has its controller scaled to 0, so an exam fails and tries no node.
func newStoppedCluster(t *testing.T) *fakeCluster {
	c := newFakeCluster(t)
	_, err := c.client.AppsV1().Deployments("local-path-storage").Patch(t.Context(), "controller", types.MergePatchType, []byte(`{"spec":{"replicas":0}}`), metav1.PatchOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestDoctorEndsWithASummaryOfBoundedLength(t *testing.T) {
	const claims = 200
	c := newStoppedCluster(t)
	for i := range claims {
		name := fmt.Sprintf("data-%03d", i)
		c.add(testPV(name, "n1", name, bound, wipe),
			&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: name}})
	}
	out := c.want(true, "doctor", "snapshots=true", "component deploy/snapshots", "local PVs (local-path)",
		"Claims with no backup (200 of 200): shop/data-000, ", "shop/data-009 and 190 more in -o json")
	if _, summary, _ := strings.Cut(out, "SWITCHED-OFF"); strings.Contains(summary, "data-010") || strings.Contains(summary, "FAILED") {
		t.Errorf("the summary is too long, or is not the end:\n%s", summary)
	}

	var report struct {
		Items   []doctor.Finding
		Summary doctor.Summary
	}
	err := json.NewDecoder(strings.NewReader(c.want(true, "doctor -o json"))).Decode(&report)
	if err != nil || len(report.Items) == 0 || len(report.Summary.NoStandby) != claims {
		t.Errorf("got %+v: %v", report, err)
	}
}

func TestDoctorKeepsItsFindingsWithoutASummary(t *testing.T) {
	c := newStoppedCluster(t)
	c.client.PrependReactor("list", "persistentvolumeclaims", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, errors.New("forbidden")
	})
	if out := c.want(true, "doctor -o json", `"items"`, "cannot be told: forbidden"); strings.Contains(out, `"summary"`) {
		t.Errorf("it has a summary:\n%s", out)
	}
}
