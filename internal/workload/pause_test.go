package workload

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

func copied(name, ofClaim, ofClass string) Copied {
	return Copied{
		Volume: volume.Volume{Claim: volume.Claim{Namespace: "ns", Name: name}}, Annotations: map[string]string{wire.AnnMaxPause: ofClaim},
		StorageClass: &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "fast", Annotations: map[string]string{wire.AnnMaxPause: ofClass}}},
	}
}

func mounting(uid, node, claim string, readOnly bool) corev1.Pod {
	source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim, ReadOnly: readOnly}}
	return corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", UID: types.UID(uid)}, Spec: corev1.PodSpec{NodeName: node, Volumes: []corev1.Volume{{VolumeSource: source}}}}
}

func TestOnlyPodsThatMayWriteArePaused(t *testing.T) {
	pods := []corev1.Pod{
		mounting("wal", "n1", "wal", false), mounting("data", "n1", "data", false),
		mounting("reader", "n1", "data", true), mounting("unscheduled", "", "data", false), mounting("other", "n1", "site", false),
	}
	pause, err := PauseFor([]Copied{copied("data", "", ""), copied("wal", "", "")}, pods, true)
	if err != nil || !slices.Equal(pause.Pods, []string{"data", "wal"}) || !pause.Possible() {
		t.Errorf("got %+v: %v", pause, err)
	}
}

func TestTheStrictestClaimBoundsAPause(t *testing.T) {
	shared := copied("data", "", "")
	shared.Shared = true
	for _, test := range []struct {
		volumes          []Copied
		limit            time.Duration
		forbidden, wrong string
	}{
		{volumes: []Copied{copied("data", "", "")}, limit: 2 * time.Second},
		{volumes: []Copied{copied("data", "", "10s")}, limit: 10 * time.Second},
		{volumes: []Copied{copied("data", " 1m\n", "0")}, limit: time.Minute},
		{volumes: []Copied{copied("data", "1m", ""), copied("wal", "500ms", "")}, limit: 500 * time.Millisecond},
		{volumes: []Copied{copied("data", "1m", ""), copied("wal", "0", "1m")}, forbidden: "claim ns/wal or its class forbids"},
		{volumes: []Copied{shared}, limit: 2 * time.Second, forbidden: "shared filesystem"},
		{volumes: []Copied{copied("data", "2", "")}, wrong: `of the claim is "2"; give a time with its unit`},
		{volumes: []Copied{copied("data", "", "-1s")}, wrong: `of class fast is "-1s"`},
		{volumes: []Copied{copied("data", "1h", "")}, wrong: "at most 5m0s"},
	} {
		pause, err := PauseFor(test.volumes, []corev1.Pod{mounting("uid", "n1", "data", false)}, true)
		switch {
		case test.wrong != "":
			if err == nil || !strings.Contains(err.Error(), test.wrong) {
				t.Errorf("got %v, want %q", err, test.wrong)
			}
		case err != nil || pause.Limit != test.limit || !strings.Contains(pause.Forbidden, test.forbidden) || pause.Possible() != (test.forbidden == ""):
			t.Errorf("got %+v and %v, want %s and %q", pause, err, test.limit, test.forbidden)
		}
	}
}
