//go:build e2e

package e2e

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/test/kit"
)

// mayRecreate grants what the chart does for onNodeLoss.
func mayRecreate() kit.Option {
	return kit.Edit(func(role *rbacv1.ClusterRole) {
		role.Rules = append(role.Rules,
			rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"persistentvolumeclaims"}, Verbs: []string{"delete"}},
			rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"list", "delete"}})
	})
}

// startPair starts a StatefulSet with its first replica's volume on node1 and its second's on node2.
func startPair(e *kit.Env, name, class string) {
	e.CreateClaim("data-"+name+"-0", kit.On(kit.Node1), kit.OfClass(class))
	e.CreateClaim("data-"+name+"-1", kit.On(kit.Node2), kit.OfClass(class))
	labels := map[string]string{"app": name}
	spec := e.NewPod(name, "", kit.Idle).Spec
	spec.RestartPolicy = corev1.RestartPolicyAlways
	spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}
	e.Apply(&appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: e.Namespace},
		Spec: appsv1.StatefulSetSpec{
			Replicas: new(int32(2)), PodManagementPolicy: appsv1.ParallelPodManagement,
			Selector:             &metav1.LabelSelector{MatchLabels: labels},
			Template:             corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec},
			VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "data"}, Spec: e.NewClaim("data", kit.OfClass(class)).Spec}},
		},
	})
}

func TestNodeThatStaysGone(t *testing.T) {
	const grace = 4 * time.Second
	e := kit.Exclusive(t).Install(kit.WithEnv("NODE_GONE_GRACE", grace.String()), kit.WithEnv("ALLOW_RECREATE", "true"), mayRecreate())
	startPair(e, "fresh", e.CreateClass(map[string]string{"onNodeLoss": "recreate"}))
	startPair(e, "kept", e.Class)
	released := e.Provision("released", kit.Node2)
	for _, pod := range []string{"fresh-0", "fresh-1", "kept-0", "kept-1"} {
		e.AwaitRunning(pod)
	}
	claims := map[string]*corev1.PersistentVolumeClaim{}
	for _, name := range []string{"data-fresh-0", "data-fresh-1", "data-kept-1"} {
		claims[name] = e.Claim(name)
	}

	beforeLoss := time.Now()
	e.DeleteNode(kit.Node2)
	// Kubernetes would do this itself, a minute later.
	e.Kubectl("delete", "pod", "fresh-1", "kept-1", "--force", "--wait=false")
	e.DeleteClaim("released")
	e.AwaitEvent(released.Name, "node node2 no longer exists")
	e.AwaitPVGone(released.Name)
	if waited := time.Since(beforeLoss); waited < grace {
		t.Errorf("the PV went after only %s", waited)
	}
	e.AwaitEvent(released.Name, "DataNotWiped", "has been gone")
	awaitFile(e, kit.DirOf(released))

	e.AwaitEvent("data-kept-1", "Warning NodeLost", "delete the claim and then its pod")
	e.AwaitEvent("data-fresh-1", "ClaimRecreated")
	wantText(e, "the node of the new replica", e.AwaitRunning("fresh-1").Spec.NodeName, kit.Node1)
	for name, was := range claims {
		if now := e.Claim(name); (now.UID != was.UID || now.DeletionTimestamp != nil) != (name == "data-fresh-1") {
			t.Errorf("claim %s had the UID %s, and now has %s", name, was.UID, now.UID)
		}
	}
}
