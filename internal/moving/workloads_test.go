package moving

import (
	"errors"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/kube/kubetest"
	"local-path-provisioner/internal/workload"
)

func named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID(name)}
}

func templateWith(claims ...string) corev1.PodTemplateSpec {
	pod := replica("", claims...)
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: corev1.PodSpec{Volumes: pod.Spec.Volumes}}
}

func deployment(template corev1.PodTemplateSpec) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: named("web"), Spec: appsv1.DeploymentSpec{Template: template}}
}

// forbid has the client lack every permission on the resources.
func forbid(client *fake.Clientset, resources ...string) {
	client.PrependReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		if create, ok := action.(clienttesting.CreateActionImpl); ok {
			if review, ok := create.Object.(*authorizationv1.SelfSubjectAccessReview); ok {
				review.Status.Allowed = !slices.Contains(resources, review.Spec.ResourceAttributes.Resource)
				return true, review, nil
			}
		}
		if slices.Contains(resources, action.GetResource().Resource) && action.GetVerb() != "get" {
			return true, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), "", errors.New("no permission"))
		}
		return false, nil, nil
	})
}

func TestTemplateThatNamesANodeFitsOnlyThere(t *testing.T) {
	template := templateWith("a", "b")
	template.Spec.NodeName = "large"
	p := plannerFor(t, func(s *scene) { s.large.Spec.Unschedulable = true })
	var err error
	if p.Pods, err = workload.Pods(t.Context(), kubetest.Client(deployment(template)), p.Cache, "ns"); err != nil {
		t.Fatal(err)
	}
	if m, err := p.Plan(t.Context(), "pvc-a", move.Request{Node: "large"}); err != nil || len(m.Volumes) != 2 {
		t.Errorf("%d volumes move to the template's node: %v", len(m.Volumes), err)
	}
	_, err = p.Plan(t.Context(), "pvc-a", move.Request{Node: "small"})
	wantError(t, "another node", err, "the next pod of Deployment ns/web could not run on small")
}

func TestWorkloadsThatMayNotBeListedAreLeftOutAndNamed(t *testing.T) {
	client := kubetest.Client(deployment(templateWith("a", "b")), new(replica("db-0", "c")))
	forbid(client, "deployments", "cronjobs")
	if pods, err := workload.Pods(t.Context(), client, kubetest.Cache(t), "ns"); err != nil || len(pods) != 1 {
		t.Errorf("got %d pods, want the live one: %v", len(pods), err)
	}
	if text, err := Unchecked(t.Context(), client, "ns"); err != nil || !strings.Contains(text, "to list deployments.apps, cronjobs.batch, the plan") {
		t.Errorf("got %q: %v", text, err)
	}
	forbid(client)
	if text, err := Unchecked(t.Context(), client, "ns"); err != nil || text != "" {
		t.Errorf("with all permissions: got %q: %v", text, err)
	}
}
