package job

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/options"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/workload"
)

// Claim is one that has a volume of the install's.
type Claim struct {
	*corev1.PersistentVolumeClaim
	PV *corev1.PersistentVolume
	// Selected says that the job saves it, for its own sake or for that of its group.
	Selected bool

	// volume has the name that its node has today.
	volume volume.Volume
}

// group is the claims that one backup has.
type group struct {
	claims []*Claim
	// pods are those of its namespace, as workload.Pods has them.
	pods []corev1.Pod
	// workloads is as in catalog.Backup.
	workloads map[string][]string
}

// Survey is the claims of a cluster, or of one namespace, and what the job makes of them.
type Survey struct {
	// Claims are sorted. Those that end with their pod are left out.
	Claims []*Claim
	groups []group
}

// Find reads the claims of a namespace, or of all for "". A claim that is selected brings along those that must be read with it.
func Find(ctx context.Context, s *admin.Session, scope options.BackupScope, namespace string) (survey Survey, err error) {
	inv, err := listVolumes(ctx, s)
	if err != nil {
		return survey, err
	}
	if err := inv.Cache.ListClaims(ctx, s.Client); err != nil {
		return survey, err
	}
	if survey.Claims, err = listClaims(ctx, s, inv, namespace); err != nil {
		return survey, err
	}
	pods, err := workload.Pods(ctx, s.Client, inv.Cache, namespace)
	if err != nil {
		return survey, fmt.Errorf("finding out which claims are used together: %w", err)
	}
	claimsIn, podsIn := map[string][]*Claim{}, map[string][]corev1.Pod{}
	for _, c := range survey.Claims {
		if scope.HasNamespace(c.Namespace) && c.Labels[volume.LabelBackup] != volume.BackupOff {
			claimsIn[c.Namespace] = append(claimsIn[c.Namespace], c)
		}
	}
	for _, pod := range pods {
		podsIn[pod.Namespace] = append(podsIn[pod.Namespace], pod)
	}
	for namespace, claims := range claimsIn {
		survey.groups = append(survey.groups, groupsOf(claims, podsIn[namespace], scope.Labels)...)
	}
	// If the job runs out of time, it is not always the same claims that miss their backup.
	slices.SortFunc(survey.groups, func(a, b group) int {
		return cmp.Or(a.lastBackup().Compare(b.lastBackup()), compareClaims(a.claims[0], b.claims[0]))
	})
	return survey, nil
}

// listVolumes waits out the moment in which a move replaces a group's PVs, when one may be absent, or on another node than the rest.
func listVolumes(ctx context.Context, s *admin.Session) (inv *admin.Inventory, err error) {
	const mostTries = 30
	unsettled := func(record *corev1.PersistentVolume) bool {
		return volume.MadeBy(record, s.Provisioner) && replacesPVs(record)
	}
	for tries := 1; ; tries++ {
		if inv, err = s.ListVolumes(ctx); err != nil {
			return nil, err
		}
		if tries == mostTries || !slices.ContainsFunc(inv.Cache.Volumes.Moves(), unsettled) {
			return inv, nil
		}
		if err := kube.Pause(ctx, time.Second); err != nil {
			return nil, err
		}
	}
}

func replacesPVs(record *corev1.PersistentVolume) bool {
	m, _ := move.Of(record)
	return m.Phase == move.Switching || slices.ContainsFunc(m.Volumes, func(v move.Volume) bool { return v.Swapping != nil })
}

// listClaims asks the API server, since a cache need not keep labels.
func listClaims(ctx context.Context, s *admin.Session, inv *admin.Inventory, namespace string) (claims []*Claim, err error) {
	list, err := s.Client.CoreV1().PersistentVolumeClaims(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing claims: %w", err)
	}
	for i := range list.Items {
		claim := &list.Items[i]
		pv, ok := inv.Cache.OurVolume(claim.Spec.VolumeName)
		if !ok || kube.IsEphemeral(claim) {
			continue
		}
		v := volume.FromPV(pv)
		if node, err := inv.Cache.Nodes.Locate(v.Node); err == nil {
			v = v.On(node)
		}
		if v.Claim.UID == claim.UID {
			claims = append(claims, &Claim{PersistentVolumeClaim: claim, PV: pv, volume: v})
		}
	}
	slices.SortFunc(claims, compareClaims)
	return claims, nil
}

func compareClaims(a, b *Claim) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

func groupsOf(claims []*Claim, pods []corev1.Pod, selector labels.Selector) (groups []group) {
	workloads := workloadsOf(claims, pods)
	for _, together := range workload.Instants(claims, func(c *Claim) volume.Volume { return c.volume }, pods) {
		if !slices.ContainsFunc(together, func(c *Claim) bool { return selector.Matches(labels.Set(c.Labels)) }) {
			continue
		}
		g := group{claims: together, pods: pods, workloads: map[string][]string{}}
		for _, c := range together {
			c.Selected = true
		}
		for reference, names := range workloads {
			if names.HasAny(g.names()...) {
				g.workloads[reference] = sets.List(names)
			}
		}
		groups = append(groups, g)
	}
	return groups
}

// workloadsOf returns, by KIND/NAME, the names of those of a namespace's claims that each workload uses.
func workloadsOf(claims []*Claim, pods []corev1.Pod) map[string]sets.Set[string] {
	known := sets.New(group{claims: claims}.names()...)
	workloads := map[string]sets.Set[string]{}
	for i := range pods {
		reference := workload.Reference(&pods[i])
		for _, key := range kube.ClaimsOf(&pods[i]) {
			if _, name, _ := strings.Cut(key, "/"); known.Has(name) {
				workloads[reference] = sets.New(name).Union(workloads[reference])
			}
		}
	}
	return workloads
}

func (g group) names() (names []string) {
	for _, c := range g.claims {
		names = append(names, c.Name)
	}
	return names
}

func (g group) refs() (refs []volume.Claim) {
	for _, c := range g.claims {
		refs = append(refs, c.volume.Claim)
	}
	return refs
}

func (g group) namespace() string { return g.claims[0].Namespace }

func (g group) String() string { return admin.ClaimWords(g.refs()) }

// lastBackup is that of the claim which has waited longest, and zero if one has none.
func (g group) lastBackup() time.Time {
	var times []time.Time
	for _, c := range g.claims {
		last, _ := volume.LastBackup(c.PV)
		times = append(times, last.Time)
	}
	return slices.MinFunc(times, time.Time.Compare)
}

// Status is one word for how a claim's backups stand.
type Status string

// The first of these that is true of a claim is its Status.
const (
	NotSelected Status = "NotSelected"
	Failed      Status = "Failed"
	Overdue     Status = "Overdue"
	DrillFailed Status = "DrillFailed"
	// Waiting is a claim without a backup that is younger than the age at which one is overdue.
	Waiting      Status = "Waiting"
	Inconsistent Status = "Inconsistent"
	OK           Status = "OK"
)

// Status also returns the cause of a failure.
func (c *Claim) Status(settings options.Backup) (_ Status, cause string) {
	last, saved := volume.LastBackup(c.PV)
	failure, failed := volume.FailureIn(c.PV, volume.AnnBackupFailure)
	drillFailure, drillFailed := volume.FailureIn(c.PV, volume.AnnDrillFailure)
	switch {
	case !settings.On || !c.Selected:
		return NotSelected, ""
	case failed:
		return Failed, failure.Cause
	case volume.BackupOverdue(c.PersistentVolumeClaim, c.PV, settings.MaxAge) > 0:
		return Overdue, ""
	case drillFailed:
		return DrillFailed, drillFailure.Cause
	case !saved:
		return Waiting, ""
	case last.Inconsistent:
		return Inconsistent, ""
	}
	return OK, ""
}
