package standbys

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/copies"
)

// State is what a disk says of a standby.
type State string

const (
	// Whole holds one instant of its volume.
	Whole State = "whole"
	// Partial has not had its first whole sync.
	Partial State = "partial"
	// Missing is not where its PV says.
	Missing State = "missing"
	// Unknown is on a node that has not answered.
	Unknown State = "unknown"
)

// Sight is one standby as its disk shows it.
type Sight struct {
	State State
	// AsOf is the instant that a whole one holds.
	AsOf time.Time
	// Problem says why any other cannot be used.
	Problem error
}

// Look returns a sight of each standby, by the name of its volume's PV. It asks only the standbys' nodes, once each, and measures nothing.
func Look(ctx context.Context, finder copies.Finder, all []volume.Standby) map[string]Sight {
	nodes := sets.New[string]()
	for _, standby := range all {
		if standby.Prepared {
			nodes.Insert(standby.Copy.Node.Name)
		}
	}
	found := finder.Ask(ctx, sets.List(nodes), nil, &wire.Search{})
	sights := map[string]Sight{}
	for _, standby := range all {
		sights[standby.Copy.PV] = sightOf(standby, found)
	}
	return sights
}

func sightOf(standby volume.Standby, found copies.Findings) Sight {
	at, own := standby.Copy, found.Of(standby.Copy.PV)
	i := slices.IndexFunc(own, func(c copies.Copy) bool { return c.Is(at) })
	switch unanswered := found.Unanswered[at.Node.Name]; {
	case !standby.Prepared:
		return Sight{State: Partial, Problem: errors.New("its standby has no directory yet")}
	case i < 0 && unanswered != nil:
		return Sight{State: Unknown, Problem: fmt.Errorf("its standby's node %s has not answered: %w", at.Node.Name, unanswered)}
	case i < 0:
		return Sight{State: Missing, Problem: fmt.Errorf("its standby is not at %s", copies.Quote(at.Where()))}
	case own[i].Role != wire.Standby, own[i].Partial:
		return Sight{State: Partial, Problem: fmt.Errorf("its standby at %s has not had its first whole sync", own[i].Where())}
	}
	return Sight{State: Whole, AsOf: own[i].AsOf()}
}
