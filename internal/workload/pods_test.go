package workload

import (
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/kubetest"
)

func named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID(name)}
}

func replica(name string, claims ...string) corev1.Pod {
	pod := corev1.Pod{ObjectMeta: named(name)}
	pod.Labels = map[string]string{"app": "db"}
	for _, claim := range claims {
		source := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: source}})
	}
	return pod
}

func templateWith(claims ...string) corev1.PodTemplateSpec {
	pod := replica("", claims...)
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: pod.Spec}
}

func deployment(template corev1.PodTemplateSpec) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: named("web"), Spec: appsv1.DeploymentSpec{Template: template}}
}

func TestWorkloadsWithoutPodsTieTheirClaims(t *testing.T) {
	both := templateWith("a", "b")
	revision := func(name, ownerKind string, age int64, claims ...string) *appsv1.ReplicaSet {
		set := &appsv1.ReplicaSet{ObjectMeta: named(name), Spec: appsv1.ReplicaSetSpec{Template: templateWith(claims...)}}
		set.CreationTimestamp = metav1.NewTime(time.Unix(1000-age, 0))
		set.OwnerReferences = []metav1.OwnerReference{{Kind: ownerKind, UID: "owner", Controller: new(true)}}
		return set
	}
	job := func(conditions ...batchv1.JobCondition) *batchv1.Job {
		return &batchv1.Job{ObjectMeta: named("job"), Spec: batchv1.JobSpec{Template: both}, Status: batchv1.JobStatus{Conditions: conditions}}
	}
	statefulSet := func(template corev1.PodTemplateSpec, claimTemplates ...string) *appsv1.StatefulSet {
		set := &appsv1.StatefulSet{ObjectMeta: named("db"), Spec: appsv1.StatefulSetSpec{Template: template}}
		for _, name := range claimTemplates {
			set.Spec.VolumeClaimTemplates = append(set.Spec.VolumeClaimTemplates, corev1.PersistentVolumeClaim{ObjectMeta: named(name)})
		}
		return set
	}
	deleted := deployment(both)
	deleted.DeletionTimestamp = new(metav1.Now())
	var claims []runtime.Object
	for _, name := range []string{"data-db-0", "wal-db-0", "wal-db-1", "data-db-backup", "7"} {
		claims = append(claims, &corev1.PersistentVolumeClaim{ObjectMeta: named(name)})
	}
	cache := kubetest.Cache(t, claims...)

	for name, c := range map[string]struct {
		objects []runtime.Object
		want    []string
	}{
		"Deployment":           {[]runtime.Object{deployment(both)}, []string{"a b"}},
		"one that has its pod": {[]runtime.Object{deployment(both), new(replica("web-1", "a", "b"))}, nil},
		"one with an old pod":  {[]runtime.Object{deployment(both), new(replica("web-1", "a"))}, []string{"a b"}},
		"one being deleted":    {[]runtime.Object{deleted}, nil},
		"one without claims":   {[]runtime.Object{deployment(templateWith())}, nil},
		"its old revision":     {[]runtime.Object{revision("old", "Deployment", 1, "a", "b")}, nil},
		"another owner's":      {[]runtime.Object{revision("1", "Rollout", 2, "a", "c"), revision("2", "Rollout", 1, "a", "b")}, []string{"a b"}},
		"ReplicaSet":           {[]runtime.Object{&appsv1.ReplicaSet{ObjectMeta: named("set"), Spec: appsv1.ReplicaSetSpec{Template: both}}}, []string{"a b"}},
		"DaemonSet":            {[]runtime.Object{&appsv1.DaemonSet{ObjectMeta: named("set"), Spec: appsv1.DaemonSetSpec{Template: both}}}, []string{"a b"}},
		"suspended Job":        {[]runtime.Object{job(batchv1.JobCondition{Type: batchv1.JobSuspended, Status: corev1.ConditionTrue})}, []string{"a b"}},
		"finished Job":         {[]runtime.Object{job(batchv1.JobCondition{Type: batchv1.JobComplete, Status: corev1.ConditionTrue})}, nil},
		"CronJob": {
			[]runtime.Object{&batchv1.CronJob{ObjectMeta: named("cron"), Spec: batchv1.CronJobSpec{JobTemplate: batchv1.JobTemplateSpec{Spec: job().Spec}}}},
			[]string{"a b"},
		},
		"StatefulSet without claim templates": {[]runtime.Object{statefulSet(both)}, []string{"a b"}},
		"scaled-down replica": {
			[]runtime.Object{statefulSet(templateWith("a"), "data", "wal"), new(replica("db-0", "a", "data-db-0", "wal-db-0"))},
			[]string{"a data-db-1 wal-db-1"},
		},
	} {
		pods, err := Pods(t.Context(), kubetest.Client(c.objects...), cache, "ns")
		var got []string
		for _, pod := range pods {
			if !Exists(&pod) {
				got = append(got, strings.ReplaceAll(strings.Join(kube.ClaimsOf(&pod), " "), "ns/", ""))
			}
		}
		if err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s: the absent pods have the claims %q, want %q: %v", name, got, c.want, err)
		}
	}
}
