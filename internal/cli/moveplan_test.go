package cli

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
)

func TestScaledDownReplicaKeepsItsClaimsTogether(t *testing.T) {
	named := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "shop", Name: name} }
	set := &appsv1.StatefulSet{ObjectMeta: named("db"), Spec: appsv1.StatefulSetSpec{
		VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{ObjectMeta: named("data")}, {ObjectMeta: named("wal")}},
	}}
	var claims []*corev1.PersistentVolumeClaim
	for _, name := range []string{"data-db-0", "wal-db-0", "data-db-1", "wal-db-1", "data-db-backup", "7"} {
		claims = append(claims, &corev1.PersistentVolumeClaim{ObjectMeta: named(name)})
	}
	pods := absentReplicas(set, claims, []corev1.Pod{{ObjectMeta: named("db-0")}})
	if len(pods) != 1 || !kube.Uses(&pods[0], volume.Claim{Namespace: "shop", Name: "data-db-1"}) || !kube.Uses(&pods[0], volume.Claim{Namespace: "shop", Name: "wal-db-1"}) {
		t.Errorf("got %+v, want the pod db-1 with both claims", pods)
	}
}
