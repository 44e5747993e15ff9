package kube

import (
	"context"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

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
