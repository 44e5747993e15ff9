package doctor

import (
	"cmp"
	"context"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/kube"
)

// permission is what the controller must be allowed to do with one resource.
type permission struct {
	kube.Permission
	// lost is what does not work without an optional permission. It is empty for one that is needed.
	lost string
}

func (e Exam) permissions() (all []permission) {
	own := e.Install.Namespace
	add := func(verbs, resource, namespace, lost string) {
		all = append(all, permission{kube.Permission{Resource: resource, Verbs: verbs, Namespace: namespace}, lost})
	}
	for _, needed := range kube.NeededPermissions(own) {
		all = append(all, permission{Permission: needed})
	}
	add("get", "pods/log", own, "free space and usage cannot be measured")
	add("list", "events", own, "events cannot say why a helper does not start")
	add("update", "persistentvolumeclaims", "", "a claim cannot be rescheduled")
	add("patch", "persistentvolumeclaims/status", "", "volumes cannot be expanded")
	if e.Install.Flags.LeaderElect {
		add("get create update", "leases.coordination.k8s.io", own, "")
	}
	if e.Install.Flags.AllowRecreate {
		const lost = "onNodeLoss: recreate does not work"
		add("delete", "persistentvolumeclaims", "", lost)
		add("list delete", "pods", "", lost)
	}
	if e.Install.Flags.Snapshots {
		for _, needed := range kube.SnapshotPermissions() {
			all = append(all, permission{needed, "snapshots do not work"})
		}
	}
	if e.Install.Flags.PausesAllowed() {
		add("list", "pods", "", "a clone cannot pause the pods of its source")
	}
	if e.Install.Flags.WatchPods {
		add("list watch", "pods", "", "pods with spec.nodeName get no volumes")
	}
	if e.Install.Flags.CapacityProvisioner != "" {
		const lost = "the scheduler finds no node for classes of that second name"
		add("list watch create patch delete", "csistoragecapacities.storage.k8s.io", own, lost)
		add("get", "csidrivers.storage.k8s.io", "", lost)
	}
	if e.Install.Flags.MovesAllowed() {
		for _, needed := range kube.MovePermissions() {
			all = append(all, permission{needed, "volumes cannot be moved"})
		}
	}
	if e.Install.Flags.Standby {
		for _, needed := range kube.StandbyPermissions(own) {
			all = append(all, permission{needed, "standbys do not work"})
		}
	}
	return all
}

func (e Exam) checkPermissions(ctx context.Context) bool {
	const check = "rights"
	namespace := e.Install.Deployment.Namespace
	account := cmp.Or(e.Install.Deployment.Spec.Template.Spec.ServiceAccountName, "default")
	allowed := func(asked authorizationv1.ResourceAttributes) (bool, error) {
		review, err := e.Client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{
				User:               "system:serviceaccount:" + namespace + ":" + account,
				Groups:             []string{"system:serviceaccounts", "system:serviceaccounts:" + namespace, "system:authenticated"},
				ResourceAttributes: &asked,
			},
		}, metav1.CreateOptions{})
		return err == nil && review.Status.Allowed, err
	}
	sound := true
	for _, p := range e.permissions() {
		denied, err := p.Denied(allowed)
		if err != nil {
			// The trials do not need this permission, and will show what it would have.
			return e.tell(Warning, check, "cannot be checked: "+err.Error(), "run doctor as a cluster admin")
		}
		if denied == "" {
			continue
		}
		status, role, detail := Failed, "ClusterRole", fmt.Sprintf("service account %s/%s may not %s", namespace, account, denied)
		if p.Namespace == e.Install.Namespace {
			role = "Role"
		}
		if p.lost != "" {
			status, detail = Warning, detail+", so "+p.lost
		}
		sound = e.tell(status, check, detail, "add that to its "+role+", or apply this version's manifest or chart") && sound
	}
	return sound && e.tell(OK, check, fmt.Sprintf("service account %s/%s can provision and delete", namespace, account), "")
}
