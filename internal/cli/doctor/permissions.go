package doctor

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// permission is what the controller must be allowed to do with one resource.
type permission struct {
	// resource is written as kubectl takes it: name.group/subresource.
	resource, verbs, namespace string
	// lost is what does not work without an optional permission. It is empty for one that is needed.
	lost string
}

func (e Exam) permissions() []permission {
	own := e.Install.Namespace
	permissions := []permission{
		{resource: "nodes", verbs: "get list watch"},
		{resource: "storageclasses.storage.k8s.io", verbs: "get list watch"},
		{resource: "persistentvolumeclaims", verbs: "get list watch"},
		{resource: "persistentvolumes", verbs: "get list watch create patch delete"},
		{resource: "events", verbs: "create patch"},
		{resource: "pods", verbs: "get list watch create patch delete", namespace: own},
		{resource: "configmaps", verbs: "get list watch", namespace: own},
		{resource: "pods/log", verbs: "get", namespace: own, lost: "free space and usage cannot be measured"},
		{resource: "events", verbs: "list", namespace: own, lost: "events cannot say why a helper does not start"},
		{resource: "persistentvolumeclaims", verbs: "update", lost: "a claim cannot be rescheduled"},
		{resource: "persistentvolumeclaims/status", verbs: "patch", lost: "volumes cannot be expanded"},
	}
	if e.Install.LeaderElect {
		permissions = append(permissions, permission{resource: "leases.coordination.k8s.io", verbs: "get create update", namespace: own})
	}
	if e.Install.AllowRecreate {
		const lost = "onNodeLoss: recreate does not work"
		permissions = append(permissions, permission{resource: "persistentvolumeclaims", verbs: "delete", lost: lost}, permission{resource: "pods", verbs: "list delete", lost: lost})
	}
	return permissions
}

func (e Exam) checkPermissions(ctx context.Context) bool {
	const check = "rights"
	namespace := e.Install.Deployment.Namespace
	account := cmp.Or(e.Install.Deployment.Spec.Template.Spec.ServiceAccountName, "default")
	sound := true
	for _, r := range e.permissions() {
		denied, err := e.denied(ctx, namespace, account, r)
		if err != nil {
			// The trials do not need this permission, and will show what it would have.
			return e.tell(Warning, check, "cannot be checked: "+err.Error(), "run doctor as a cluster admin")
		}
		if len(denied) == 0 {
			continue
		}
		status, role := Failed, "ClusterRole"
		detail := fmt.Sprintf("service account %s/%s may not %s %s", namespace, account, strings.Join(denied, ", "), r.resource)
		if r.namespace != "" {
			detail, role = detail+" in namespace "+r.namespace, "Role"
		}
		if r.lost != "" {
			status, detail = Warning, detail+", so "+r.lost
		}
		sound = e.tell(status, check, detail, "add that to its "+role+", or apply this version's manifest or chart") && sound
	}
	return sound && e.tell(OK, check, fmt.Sprintf("service account %s/%s can provision and delete", namespace, account), "")
}

// denied returns those of the permission's verbs that the service account lacks.
func (e Exam) denied(ctx context.Context, namespace, account string, r permission) ([]string, error) {
	name, subresource, _ := strings.Cut(r.resource, "/")
	name, group, _ := strings.Cut(name, ".")
	var denied []string
	for verb := range strings.FieldsSeq(r.verbs) {
		review, err := e.Client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{
				User:   "system:serviceaccount:" + namespace + ":" + account,
				Groups: []string{"system:serviceaccounts", "system:serviceaccounts:" + namespace, "system:authenticated"},
				ResourceAttributes: &authorizationv1.ResourceAttributes{
					Namespace: r.namespace, Verb: verb, Group: group, Resource: name, Subresource: subresource,
				},
			},
		}, metav1.CreateOptions{})
		if err != nil {
			return nil, err
		}
		if !review.Status.Allowed {
			denied = append(denied, verb)
		}
	}
	return denied, nil
}
