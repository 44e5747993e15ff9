//go:build soak

package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"
)

// workers is the number of lives in motion at once.
const workers = 40

// pace spreads the faults evenly over the lives, so that every fault meets work in progress.
type pace struct {
	lives, faults           int
	livesBegun, faultsBegun atomic.Int64
}

// share returns the number of lives that begin before a fault.
func (p *pace) share(fault int) int { return p.lives * (fault + 1) / (p.faults + 1) }

// strike lets more lives begin. Each fault calls it once, when it has made its preparations.
func (p *pace) strike() { p.faultsBegun.Add(1) }

func (p *pace) faultIsDue() bool {
	return int(p.livesBegun.Load()) >= p.share(int(p.faultsBegun.Load()))
}

// lifeIsDue lets the lives run some faults ahead, so that the work goes on while a slow fault lasts.
func (p *pace) lifeIsDue() bool {
	return int(p.livesBegun.Load()) < p.share(int(p.faultsBegun.Load())+p.faults/20)
}

func until(ctx context.Context, due func() bool) error {
	return wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(context.Context) (bool, error) { return due(), nil })
}

// churn runs the lives and the faults. It ends the test at the first life or fault that fails.
func (s *soak) churn(deck []fault) {
	ctx, cancel := context.WithCancel(s.Ctx)
	group, ctx := errgroup.WithContext(ctx)
	defer func() {
		cancel()
		_ = group.Wait() // Only a test that has failed already gets here with workers running.
	}()
	planned, lives, p := s.lives, make(chan *life), &pace{lives: len(s.lives), faults: len(deck)}
	s.pace = p
	group.Go(func() error { return handOut(ctx, p, planned, lives) })
	for worker := range workers {
		group.Go(func() error { return s.work(ctx, worker, lives) })
	}

	for i, f := range deck {
		if until(ctx, p.faultIsDue) != nil || ctx.Err() != nil {
			break
		}
		random := rand.New(rand.NewPCG(*seed, uint64(i+1)))
		time.Sleep(randomDelay(random))
		start := time.Now()
		outcome, err := f.cause(s, ctx, random)
		if err != nil {
			group.Go(func() error { return fmt.Errorf("fault %d, %s, begun at %s: %w", i+1, f.name, clock(start), err) })
			break
		}
		s.T.Logf("%s fault %d (%s): %s; %d volumes done", clock(start), i+1, time.Since(start).Round(time.Second), outcome, s.finished.Load())
	}
	if err := group.Wait(); err != nil {
		s.report(err)
		s.T.FailNow()
	}
}

func handOut(ctx context.Context, p *pace, planned []*life, lives chan<- *life) error {
	defer close(lives)
	for _, l := range planned {
		if err := until(ctx, p.lifeIsDue); err != nil {
			return err
		}
		select {
		case lives <- l:
			p.livesBegun.Add(1)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// work uses a deleted claim's name again at once, so that under the path pattern a new volume meets the old one's teardown.
func (s *soak) work(ctx context.Context, worker int, lives <-chan *life) error {
	var generation int
	for l := range lives {
		s.living.RLock()
		l.claim = fmt.Sprintf("claim-%d-%d", worker, generation)
		err := s.follow(ctx, l)
		s.living.RUnlock()
		if err != nil {
			return failure{l, err}
		}
		if len(l.live) > 0 {
			generation++
		}
		s.finished.Add(int64(l.volumes()))
	}
	return nil
}

// withChurnHeld lets the lives in motion end and the controller catch up, and begins no other life until work returns.
// The volumes and snapshots that those lives have left must come through it untouched.
func (s *soak) withChurnHeld(ctx context.Context, work func() error) error {
	s.living.Lock()
	defer s.living.Unlock()
	if err := persist(ctx, "waiting for the controller to catch up", s.compareObjects); err != nil {
		return err
	}
	if err := work(); err != nil {
		return err
	}
	return errors.Join(s.eachKept(s.verify), s.verifySnapshots())
}
