//go:build soak

package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/move"
	record "local-path-provisioner/internal/api/volume"
)

// A cohort is a set of volumes that a rare fault makes for itself. The fault then surely meets each kind of work,
// and the run knows what must come of each volume.
type cohort []*member

// stage is a part of a fault's course. All members finish one before any begins the next.
type stage int

const (
	// prepare makes the volumes, and begins the moves that can be held.
	prepare stage = iota
	// approach lets a move that was held come to one of its last phases.
	approach
	// launch asks for work that takes only seconds, and does not wait for it.
	launch
	// during lasts while a disk or a node is away, or from the backup of etcd until its restore.
	during
	after
)

type step func(context.Context, *member) error

type script map[stage][]step

// part is what one member does.
type part struct {
	name  string
	class class
	// away starts the volume on another node than the one that the fault strikes.
	away   bool
	script script
}

// member is a life that plays a part.
type member struct {
	*life
	s      *soak
	script script
	random *rand.Rand
	// newest is where the data that the claim must serve is, and former is an archive or a volume that has been deleted.
	newest, former volume
	request        move.Request
	// target is the copy that a move which is held has made, or the standby.
	target volume
	taken  snapshot
	// added has the time by which each of the volume's last files was there, and lost counts those that a failover has left behind.
	added []time.Time
	lost  int
}

// muster makes a cohort for a fault that will strike a node, and takes it to the moment of that fault. It says which moves are then under way.
func (s *soak) muster(ctx context.Context, random *rand.Rand, node string, parts []part) (c cohort, moves string, err error) {
	for _, p := range parts {
		l := &life{claim: fmt.Sprint("cohort-", s.cohortLives), plan: plan{
			kind: kind{name: p.name, class: p.class}, node: node, content: content{text: randomText(random), files: manyFiles},
		}}
		if p.away {
			l.node = otherNode(node)
		}
		s.lives, s.cohortLives = append(s.lives, l), s.cohortLives+1
		c = append(c, &member{life: l, s: s, script: p.script, random: rand.New(rand.NewPCG(random.Uint64(), 0))})
	}
	for _, now := range []stage{prepare, approach, launch} {
		if err := c.play(ctx, now); err != nil {
			return nil, "", err
		}
	}
	s.pace.strike()
	moves, err = s.describeMoves(ctx)
	return c, moves, err
}

func (c cohort) play(ctx context.Context, now stage) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, m := range c {
		group.Go(func() error {
			for _, do := range m.script[now] {
				if err := do(ctx, m); err != nil {
					return m.blame(fmt.Errorf("claim %s (%s): %w", m.claim, m.name, err))
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func (s *soak) describeMoves(ctx context.Context) (string, error) {
	var phases []move.Phase
	err := persist(ctx, "listing the moves", func() error {
		standIns, err := s.pvs().List(ctx, metav1.ListOptions{LabelSelector: record.LabelStandIn})
		if err != nil {
			return err
		}
		for _, pv := range standIns.Items {
			if state, err := move.Of(&pv); err == nil {
				phases = append(phases, state.Phase)
			}
		}
		return nil
	})
	slices.Sort(phases)
	return fmt.Sprint("moves in the phases ", phases), err
}
