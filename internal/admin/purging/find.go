package purging

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/orphans"
	"local-path-provisioner/internal/kube"
)

// Filter chooses the copies that meet all of it. What is left zero does not count.
type Filter struct {
	Namespace string
	Claims    []string
	Node      string
	OlderThan time.Duration
}

// matches leaves the namespace to its caller.
func (f Filter) matches(c Copy) bool {
	ofClaim := len(f.Claims) == 0 || slices.Contains(f.Claims, c.Claim)
	onNode := f.Node == "" || f.Node == c.Node
	old := f.OlderThan == 0 || time.Since(c.Since()) > f.OlderThan
	return ofClaim && onNode && old
}

// Plan is what a filter has chosen.
type Plan struct {
	// Purged may go, and each of Kept says why it may not. Both are sorted by claim, with the oldest first.
	Purged, Kept []Copy
	// InOtherNamespaces counts the copies that only the namespace has left out.
	InOtherNamespaces int
	// Incomplete names the nodes that have not told everything.
	Incomplete error

	filter Filter
}

// Find looks at the disks and at the PVs. It changes nothing.
func Find(ctx context.Context, s *admin.Session, filter Filter) (Plan, error) {
	plan := Plan{filter: filter}
	inv, err := s.ListVolumes(ctx)
	if err != nil {
		return plan, err
	}
	var found []orphans.Orphan
	noSuchNode := inv.CheckNode(filter.Node)
	if noSuchNode == nil {
		found, plan.Incomplete = orphans.Scan(ctx, s, orphans.Scope{Node: filter.Node})
	}
	all := slices.Concat(seen(found), unseen(inv, found))
	if noSuchNode != nil && !slices.ContainsFunc(all, func(c Copy) bool { return c.Node == filter.Node }) {
		return plan, noSuchNode
	}
	var chosen []Copy
	for _, c := range all {
		switch {
		case !filter.matches(c):
		case filter.Namespace != "" && filter.Namespace != c.Namespace:
			plan.InOtherNamespaces++
		default:
			chosen = append(chosen, c)
		}
	}
	slices.SortStableFunc(chosen, func(a, b Copy) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Claim, b.Claim), a.Since().Compare(b.Since()))
	})
	facts, err := gather(ctx, s, chosen)
	if err != nil {
		return plan, err
	}
	for _, c := range chosen {
		c.MayLose, c.Kept = facts.mayLose(c), facts.check(c)
		plan.add(c)
	}
	return plan, ctx.Err()
}

func (p *Plan) add(c Copy) {
	if c.Kept != nil {
		p.Kept = append(p.Kept, c)
	} else {
		p.Purged = append(p.Purged, c)
	}
}

// seen returns the copies among the orphans. One that several nodes see on a network filesystem counts once, with its PV if it has one.
func seen(found []orphans.Orphan) (all []Copy) {
	type directory struct{ path, identity string }
	known := map[directory]int{}
	for _, o := range found {
		c, ok := onDisk(o)
		if !ok {
			continue
		}
		dir := directory{c.Path, c.Found.Identity}
		if i, again := known[dir]; !again {
			known[dir], all = len(all), append(all, c)
		} else if c.PurgePV != nil {
			all[i] = c
		}
	}
	return all
}

// unseen returns the copies that have a PV for their purge, and that no node has shown.
func unseen(inv *admin.Inventory, found []orphans.Orphan) (all []Copy) {
	shown := sets.New[string]()
	for _, o := range found {
		if o.PurgePV != nil {
			shown.Insert(o.PurgePV.Name)
		}
	}
	for _, h := range inv.Holders {
		if !inv.Ours(h) || !h.AwaitsPurge() || shown.Has(h.PV) {
			continue
		}
		c := ofPV(h)
		c.NodeGone = errors.Is(h.Lost, kube.ErrNodeGone)
		c.Unseen = cmp.Or(h.Lost, inv.CheckReachable(c.Node),
			fmt.Errorf("its node has not shown it; is its disk mounted? If the directory is gone for good, run `kubectl delete pv %s`", h.PV))
		all = append(all, c)
	}
	return all
}

// Renew looks again, after a question that may have stood for hours. Of the copies that the admin was shown, it keeps those that have
// changed meanwhile, such as the archive of a claim that was undeleted and deleted again. It adds none.
func (p Plan) Renew(ctx context.Context, s *admin.Session) (Plan, error) {
	now, err := Find(ctx, s, p.filter)
	if err != nil {
		return p, err
	}
	present := map[string]Copy{}
	for _, c := range slices.Concat(now.Purged, now.Kept) {
		present[c.String()] = c
	}
	renewed := Plan{Kept: slices.Clone(p.Kept), Incomplete: now.Incomplete, filter: p.filter}
	for _, shown := range p.Purged {
		c, ok := present[shown.String()]
		switch {
		case !ok:
			c = shown
			c.Kept = errors.New("it has gone or changed since it was shown, or its node no longer answers")
		case c.Kept == nil && !c.isAsShown(shown):
			c.Kept = errors.New("it or its volume has changed since it was shown")
		}
		renewed.add(c)
	}
	return renewed, nil
}

func (c Copy) isAsShown(shown Copy) bool {
	return c.Found.Identity == shown.Found.Identity && c.Changed.Equal(shown.Changed) && c.Epoch == shown.Epoch && c.MayLose == shown.MayLose
}
