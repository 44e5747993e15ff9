package moving

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
)

// Stuck is a group of volumes that no other node can take.
type Stuck struct {
	PVs []string
	Why error
}

// LargestFirst is the order in which volumes are given a node, since the largest have the fewest places to go.
func LargestFirst(a, b volume.Volume) int {
	return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Claim.String(), b.Claim.String()))
}

// Elsewhere chooses another node for the group of each source. Each plan counts on the ones before it.
func (p *Planner) Elsewhere(ctx context.Context, client kubernetes.Interface, sources []volume.Volume, request move.Request) (plans []move.Move, stuck []Stuck) {
	byNode := map[string][]volume.Volume{}
	for _, source := range sources {
		byNode[source.Node.Name] = append(byNode[source.Node.Name], source)
	}
	for _, node := range slices.Sorted(maps.Keys(byNode)) {
		p.Survey(ctx, byNode[node])
	}
	planned := sets.New[string]()
	for _, source := range slices.SortedFunc(slices.Values(sources), LargestFirst) {
		if planned.Has(source.PV) {
			continue
		}
		group := p.Together([]string{source.PV})
		planned.Insert(group...)
		m, err := p.Choose(ctx, source, request)
		if err == nil {
			err = p.CheckEvictions(ctx, client, m)
		}
		if err != nil {
			stuck = append(stuck, Stuck{PVs: group, Why: err})
			continue
		}
		// A switch-over also takes the volumes that no pod ties to the group, but that are synced with it.
		for _, v := range m.Volumes {
			planned.Insert(v.Source.PV)
		}
		p.Accept(m)
		plans = append(plans, m)
	}
	return plans, stuck
}

// ChangesNode reports whether a PV's move, which may not have begun, takes it to another node.
func (p *Planner) ChangesNode(m move.Move, pv string) bool {
	for _, v := range m.Volumes {
		if v.Source.PV == pv {
			return v.Source.Node.Name != v.Target.Node.Name
		}
	}
	return m.Node != "" && m.Node != p.NodeOf(pv)
}
