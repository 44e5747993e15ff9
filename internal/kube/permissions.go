package kube

import (
	"context"
	"fmt"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// Permission allows some verbs on one resource, in one namespace or in all.
type Permission struct {
	// Resource is written as kubectl takes it: name.group/subresource. Verbs are separated by spaces.
	Resource, Verbs, Namespace string
}

// NeededPermissions are those without which no volume can be made or deleted.
func NeededPermissions(namespace string) []Permission {
	return []Permission{
		{Resource: "nodes", Verbs: "get list watch"},
		{Resource: "storageclasses.storage.k8s.io", Verbs: "get list watch"},
		{Resource: "persistentvolumeclaims", Verbs: "get list watch"},
		{Resource: "persistentvolumes", Verbs: "get list watch create patch delete"},
		{Resource: "events", Verbs: "create patch"},
		{Resource: "pods", Verbs: "get list watch create patch delete", Namespace: namespace},
		{Resource: "configmaps", Verbs: "get list watch", Namespace: namespace},
	}
}

// MovePermissions are what moves need besides.
func MovePermissions() []Permission {
	return []Permission{
		{Resource: "pods", Verbs: "list"},
		{Resource: "pods/eviction", Verbs: "create"},
		{Resource: "persistentvolumeclaims", Verbs: "patch"},
	}
}

// StandbyPermissions are what standbys need besides those of moves.
func StandbyPermissions(namespace string) []Permission {
	return []Permission{
		{Resource: "pods", Verbs: "list watch delete"},
		{Resource: "leases.coordination.k8s.io", Verbs: "get", Namespace: corev1.NamespaceNodeLease},
		{Resource: "poddisruptionbudgets.policy", Verbs: "create delete", Namespace: namespace},
	}
}

// SnapshotPermissions are what snapshots need besides.
func SnapshotPermissions() []Permission {
	return []Permission{
		{Resource: "pods", Verbs: "list"},
		{Resource: "volumesnapshotclasses.snapshot.storage.k8s.io", Verbs: "list watch"},
		{Resource: "volumesnapshots.snapshot.storage.k8s.io", Verbs: "get list watch create patch delete"},
		{Resource: "volumesnapshots.snapshot.storage.k8s.io/status", Verbs: "patch"},
		{Resource: "volumesnapshotcontents.snapshot.storage.k8s.io", Verbs: "get list watch create patch delete"},
		{Resource: "volumesnapshotcontents.snapshot.storage.k8s.io/status", Verbs: "patch"},
	}
}

// PlanPermissions let a move's plan see workloads that have no pods, disruption budgets and Jobs. A move works without them.
func PlanPermissions(namespace string) (permissions []Permission) {
	for _, resource := range []string{
		"deployments.apps", "replicasets.apps", "statefulsets.apps", "daemonsets.apps", "jobs.batch", "cronjobs.batch", "poddisruptionbudgets.policy",
	} {
		permissions = append(permissions, Permission{Resource: resource, Verbs: "list", Namespace: namespace})
	}
	return permissions
}

// Denied describes the verbs that allowed says no to, such as "get, list pods in namespace a". It returns "" if there is none.
func (p Permission) Denied(allowed func(authorizationv1.ResourceAttributes) (bool, error)) (string, error) {
	name, subresource, _ := strings.Cut(p.Resource, "/")
	name, group, _ := strings.Cut(name, ".")
	var verbs []string
	for verb := range strings.FieldsSeq(p.Verbs) {
		ok, err := allowed(authorizationv1.ResourceAttributes{Namespace: p.Namespace, Verb: verb, Group: group, Resource: name, Subresource: subresource})
		if err != nil {
			return "", err
		}
		if !ok {
			verbs = append(verbs, verb)
		}
	}
	switch {
	case len(verbs) == 0:
		return "", nil
	case p.Namespace != "":
		return strings.Join(verbs, ", ") + " " + p.Resource + " in namespace " + p.Namespace, nil
	}
	return strings.Join(verbs, ", ") + " " + p.Resource, nil
}

// Missing describes those of the permissions that the client lacks.
func Missing(ctx context.Context, client kubernetes.Interface, permissions []Permission) (missing []string, err error) {
	for _, permission := range permissions {
		denied, err := permission.Denied(func(asked authorizationv1.ResourceAttributes) (bool, error) { return May(ctx, client, asked) })
		if err != nil {
			return nil, err
		}
		if denied != "" {
			missing = append(missing, denied)
		}
	}
	return missing, nil
}

// May asks whether the client has a permission. Every account may ask.
func May(ctx context.Context, client kubernetes.Interface, permission authorizationv1.ResourceAttributes) (bool, error) {
	review, err := client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &permission},
	}, metav1.CreateOptions{})
	if err != nil {
		return false, fmt.Errorf("asking for the permission to %s %s: %w", permission.Verb, permission.Resource, err)
	}
	return review.Status.Allowed, nil
}
