package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/admin/standbys"
	"local-path-provisioner/internal/api/standby"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/copies"
	"local-path-provisioner/internal/kube"
)

const standbysCheck = "standbys"

// protected is a bound claim that asks for a standby, or has one. Its Standby has no ID if it has none.
type protected struct {
	standbys.Member
	asked standby.Claim
}

// checkStandbys says nothing where they are switched off and nothing asks for one. It looks at the disks only if helpers can start.
func (e Exam) checkStandbys(ctx context.Context, cfg config.Config, helpersStart bool) {
	cache := kube.NewCache(e.Client, logrus.StandardLogger(), e.Install.Provisioner)
	cache.CapacityProvisioner = e.Install.Flags.CapacityProvisioner
	if err := cmp.Or(cache.ListClaims(ctx, e.Client), cache.ListVolumes(ctx, e.Client)); err != nil {
		e.cannotCheck(standbysCheck, err)
		return
	}
	claims := protectedClaims(cache)
	examined := slices.DeleteFunc(slices.Clone(claims), func(c protected) bool {
		return e.Class != "" && c.Class != e.Class || e.Node != "" && c.Node.Name != e.Node && c.Standby.Copy.Node.Name != e.Node
	})
	if !e.Install.Flags.Standby {
		e.tellStandbysOff(examined)
		return
	}
	e.checkReplicas(ctx, cache)
	e.checkStandbyAnnotations(cache, examined)
	var recorded []volume.Standby
	for _, c := range examined {
		if c.Standby.ID != "" {
			recorded = append(recorded, c.Standby)
		} else {
			e.tellNoStandby(c)
		}
	}
	if len(recorded) == 0 || !helpersStart {
		return
	}
	sights := standbys.Look(ctx, copies.Finder{Cache: cache, Config: cfg, Runner: e.Runner, For: string(actionDoctor)}, recorded)
	fresh := 0
	for _, c := range examined {
		if sight, ok := sights[c.PV]; ok && e.checkFresh(c, sight, maxAgeOf(c, claims)) {
			fresh++
		}
	}
	if fresh > 0 {
		e.tell(OK, standbysCheck, fmt.Sprintf("%d of %d are whole and up to date", fresh, len(examined)), "")
	}
}

// protectedClaims returns them by name.
func protectedClaims(cache *kube.Cache) (all []protected) {
	for _, claim := range cache.Claims.List() {
		pv, ok := cache.OurVolume(claim.Spec.VolumeName)
		if !ok || pv.Status.Phase != corev1.VolumeBound {
			continue
		}
		at, has := volume.StandbyOf(pv)
		if asked := cache.StandbyClaim(claim); has || asked.Asks() {
			all = append(all, protected{standbys.Member{Volume: volume.FromPV(pv), Standby: at}, asked})
		}
	}
	slices.SortFunc(all, func(a, b protected) int { return cmp.Compare(a.Claim.String(), b.Claim.String()) })
	return all
}

// maxAgeOf returns the limit of a claim's group.
func maxAgeOf(one protected, all []protected) time.Duration {
	var group []standby.Claim
	for _, c := range all {
		if c.Standby.Group == one.Standby.Group {
			group = append(group, c.asked)
		}
	}
	policy, _ := standby.PolicyOf(group...) // A mistake is a finding of its own.
	return policy.MaxAge
}

func (c protected) check() string { return "claim " + c.Claim.String() }

func (c protected) seeEvents() string {
	return fmt.Sprintf("fix what the events in `kubectl -n %s describe pvc %s` show", c.Claim.Namespace, c.Claim.Name)
}

func (e Exam) tellStandbysOff(claims []protected) {
	for _, c := range claims {
		if c.asked.Asks() {
			e.tell(Warning, c.check(), "it asks for a standby, and standbys are switched off",
				e.Install.HowToSet("standby=true", "add deploy/standby to your kustomization"))
		}
	}
}

func (e Exam) tellNoStandby(c protected) {
	if c.Shared {
		e.tell(Warning, c.check(), "it asks for a standby, and gets none, since it is on a shared filesystem", "give it the annotation "+standby.AnnInterval+"=off")
		return
	}
	e.tell(Warning, c.check(), "it asks for a standby, and has none", c.seeEvents())
}

// checkStandbyAnnotations tells a mistake in a class once, and not for each of its claims.
func (e Exam) checkStandbyAnnotations(cache *kube.Cache, claims []protected) {
	for _, sc := range cache.Classes.List() {
		if !e.Install.Serves(sc.Provisioner) || e.Class != "" && sc.Name != e.Class {
			continue
		}
		if _, err := standby.PolicyOf(standby.Claim{PersistentVolumeClaim: &corev1.PersistentVolumeClaim{}, Class: sc}); err != nil {
			e.tell(Failed, "class "+sc.Name, err.Error(), "kubectl edit storageclass "+sc.Name)
		}
	}
	for _, c := range claims {
		if _, err := standby.PolicyOf(standby.Claim{PersistentVolumeClaim: c.asked.PersistentVolumeClaim}); err != nil {
			e.tell(Failed, c.check(), err.Error(), fmt.Sprintf("kubectl -n %s edit pvc %s", c.Claim.Namespace, c.Claim.Name))
		}
	}
}

// checkFresh reports whether the standby is whole and within its limit.
func (e Exam) checkFresh(c protected, sight standbys.Sight, maxAge time.Duration) bool {
	switch age := time.Since(sight.AsOf); {
	case sight.State == standbys.Missing:
		e.tell(Failed, c.check(), sight.Problem.Error(), "mount its disk, or "+c.seeEvents())
	case sight.State == standbys.Unknown:
		e.tell(Warning, c.check(), sight.Problem.Error(), "bring that node back, or delete it, so that the standby is made again elsewhere")
	case sight.State == standbys.Partial:
		e.tell(Warning, c.check(), sight.Problem.Error(), "wait for that, or "+c.seeEvents())
	case age > maxAge:
		e.tell(Failed, c.check(), fmt.Sprintf("its standby on %s is %s old, and %s allows %s",
			c.Standby.Copy.Node.Name, duration.HumanDuration(age), standby.AnnMaxAge, maxAge), c.seeEvents())
	default:
		return true
	}
	return false
}

// checkReplicas warns of a controller that one node can take with it, since nothing then fails over.
func (e Exam) checkReplicas(ctx context.Context, cache *kube.Cache) {
	d := e.Install.Deployment
	pods, err := e.Client.CoreV1().Pods(d.Namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(d.Spec.Selector)})
	if err != nil {
		e.cannotCheck(standbysCheck, err)
		return
	}
	nodes := sets.New[string]()
	for _, pod := range pods.Items {
		ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
		if ready && pod.DeletionTimestamp == nil && cache.Nodes.IsReady(pod.Spec.NodeName) {
			nodes.Insert(pod.Spec.NodeName)
		}
	}
	names := strings.Join(sets.List(nodes), ", ")
	switch nodes.Len() {
	case 0:
		// The check of the controller has said so.
	case 1:
		e.tell(Warning, standbysCheck, "the controller is ready only on "+names+", so nothing fails over if that node dies",
			"run two replicas on different nodes, as the chart value standby and deploy/standby do, and see that both can start")
	default:
		e.tell(OK, standbysCheck, "the controller is ready on "+names+", so it outlives any one node", "")
	}
}
