package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/moving"
	"local-path-provisioner/internal/workload"
)

func (s *session) newMovePlanner(ctx context.Context) (*moving.Planner, error) {
	if !s.install.Flags.MovesAllowed() {
		return nil, move.ErrNotAllowed
	}
	version, err := s.Version()
	if err != nil {
		return nil, err
	}
	inv, err := s.ListHolders(ctx)
	if err != nil {
		return nil, err
	}
	p := &moving.Planner{State: inv.State, Config: version.Config, Runner: s, AllowQuotas: s.install.AllowQuotas}
	if p.Pods, err = workload.Pods(ctx, s.Client, inv.Cache, metav1.NamespaceAll); err != nil {
		return nil, err
	}
	return p, nil
}

// planElsewhere chooses another node for each group of the volumes, and says why any has none.
func (s *session) planElsewhere(ctx context.Context, p *moving.Planner, sources []volume.Volume, request move.Request) (plans []move.Move, refused []error) {
	done := s.Busy(func() string { return "looking at the nodes' disks" })
	defer done()
	plans, stuck := p.Elsewhere(ctx, s.Client, sources, request)
	for _, group := range stuck {
		refused = append(refused, fmt.Errorf("%s cannot be moved:\n%w", nameClaims(claimsOfPVs(p.Cache, group.PVs)), group.Why))
	}
	return plans, refused
}

// agree prints the plans and what stands in their way, and asks before pods are evicted.
//
// A dry run fails if anything stands in the way. A real run goes on after the warning: the admin may mean to change a budget
// once the data is copied, and the controller asks the admission policies again under its own name.
func (s *session) agree(ctx context.Context, p *moving.Planner, plans []move.Move, f moveFlags) (bool, error) {
	if len(plans) == 0 {
		return !f.dryRun, nil
	}
	if err := s.printPlans(p, plans); err != nil {
		return false, err
	}
	obstacles, err := s.obstacles(ctx, p, plans)
	if err != nil {
		return false, err
	}
	unchecked, err := moving.Unchecked(ctx, s.Client, metav1.NamespaceAll)
	if err != nil {
		return false, err
	}
	if unchecked != "" {
		s.Note("Warning: %s.", unchecked)
	}
	if f.dryRun && len(obstacles) > 0 {
		return false, errors.New("this plan would not get to its end:\n" + strings.Join(obstacles, "\n"))
	}
	for _, obstacle := range obstacles {
		s.Note("Warning: %s.", obstacle)
	}
	question := "The pods that use these claims are evicted once the data is copied."
	if !slices.ContainsFunc(plans, func(m move.Move) bool { return !m.ToStandby }) {
		question = "The pods that use these claims are evicted, and start again on the standbys' nodes."
	}
	if !f.dryRun && !f.yes && !f.noEvict && !s.confirm(ctx, question) {
		return false, errors.New("nothing was moved")
	}
	return !f.dryRun, nil
}

func (s *session) printPlans(p *moving.Planner, plans []move.Move) error {
	var volumes []move.Volume
	var pods []*corev1.Pod
	for _, m := range plans {
		volumes = append(volumes, m.Volumes...)
		pods = append(pods, slices.DeleteFunc(p.PodsOf(m.Sources()), func(pod *corev1.Pod) bool { return pod.Status.StartTime == nil })...)
	}
	// All plans of one command have the same options.
	options := plans[0].Request
	if err := list(s.console, &format{}, volumes, []column[move.Volume]{
		{"CLAIM", true, func(v move.Volume) string { return v.Source.Claim.String() }},
		{"USED", !options.DataIsThere, bytesToCopy},
		{"FROM", true, func(v move.Volume) string { return v.Source.Node.String() + ":" + v.Source.Base }},
		{"TO", true, func(v move.Volume) string { return v.Target.Node.String() + ":" + v.Target.Base }},
	}, ""); err != nil {
		return err
	}
	for _, m := range plans {
		s.describeSwitchOver(m)
	}
	for _, pod := range pods {
		switch {
		case options.NoEvict:
			s.say("The move ends when pod %s/%s does.", pod.Namespace, pod.Name)
		case len(pod.OwnerReferences) == 0:
			s.say("Pod %s/%s will be evicted, and nothing will start it again.", pod.Namespace, pod.Name)
		default:
			s.say("Pod %s/%s will be evicted.", pod.Namespace, pod.Name)
		}
	}
	if options.PurgeSource {
		s.say("Each old directory will be removed after its switch, and not kept for a day.")
	}
	return nil
}

// bytesToCopy has no figure for a volume that goes to its standby, since that is not measured.
func bytesToCopy(v move.Volume) string {
	if v.IsStandby {
		return "<standby>"
	}
	return size(v.Used)
}

// describeSwitchOver says nothing of any other move.
func (s *session) describeSwitchOver(m move.Move) {
	if !m.ToStandby {
		return
	}
	fate := ", and the old copy becomes the standby"
	if m.PurgeSource {
		fate = ""
	}
	s.say("For %s, this is a switch-over to the standby on %s: there is nothing to copy first%s.", nameClaims(claimsOfMove(m)), m.Node, fate)
}

// obstacles returns what would keep the plans from their end until someone changes the cluster.
func (s *session) obstacles(ctx context.Context, p *moving.Planner, plans []move.Move) (obstacles []string, err error) {
	for _, m := range plans {
		blockers, err := p.Blockers(ctx, s.Client, m)
		if err != nil {
			return nil, err
		}
		obstacles = append(obstacles, blockers...)
		if refusal := p.CheckAdmission(ctx, s.Client, m); refusal != nil {
			obstacles = append(obstacles, refusal.Error())
		}
	}
	return obstacles, ctx.Err()
}
