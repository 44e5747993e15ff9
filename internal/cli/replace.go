package cli

import (
	"context"
	"errors"
	"fmt"

	"local-path-provisioner/internal/admin/backup"
	"local-path-provisioner/internal/api/move"
)

// runReplace is `import --replace`.
func (o importOptions) runReplace(ctx context.Context, s *session, in backup.Source) error {
	p, err := s.newMovePlanner(ctx)
	if errors.Is(err, move.ErrNotAllowed) {
		return fmt.Errorf("--replace switches a claim to a new directory as a move does, and %w", err)
	} else if err != nil {
		return err
	}
	plans, err := backup.PlanReplace(ctx, s.Session, p, o.ImportOptions, in.Header())
	if err != nil {
		return err
	}
	var destinations []*backup.Destination
	for _, plan := range plans {
		for _, r := range plan {
			s.say("Claim %s will get %s's data at %s. The copy at %s will be retired, and kept.", r.For(), in, printable(r.Where()), printable(r.Old.Where()))
			destinations = append(destinations, &r.Destination)
		}
	}
	if o.dryRun {
		return nil
	}
	if !o.yes && !s.confirm(ctx, "Once the data is there, the pods that use these claims are stopped, and start again with it.") {
		return errors.New("nothing was replaced")
	}
	if err := in.Fill(ctx, s.Session, destinations, &meter{}); err != nil {
		return fmt.Errorf("nothing was replaced: %w", interrupted(err))
	}
	s.noteFlaws(destinations)
	promotions, err := o.planPromotions(ctx, s, plans)
	if err != nil {
		backup.Discard(ctx, s.Session, destinations)
		return fmt.Errorf("nothing was replaced: %w", interrupted(err))
	}
	switch err := s.carryOut(ctx, nil, promotions, len(promotions), true); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return errors.New("interrupted; each switch that has begun goes on, which `volumes` shows; the imported data of any other is kept, and `copies` lists it")
	default:
		return fmt.Errorf("%w; the imported data is kept: `copies` lists it, `promote` with all of a pod's claims switches to it, and `orphans remove` removes it", err)
	}
}

// planPromotions looks at the cluster again, since filling may have taken hours.
func (o importOptions) planPromotions(ctx context.Context, s *session, plans []backup.Replacements) (promotions []move.Move, err error) {
	p, err := s.newMovePlanner(ctx)
	if err != nil {
		return nil, err
	}
	for _, plan := range plans {
		if err := plan.CheckCompanions(p); err != nil {
			return nil, err
		}
		pv, request := plan.Promotion()
		request.NoEvict = o.noEvict
		promotion, err := p.Plan(ctx, pv, request)
		if err != nil {
			return nil, err
		}
		promotions = append(promotions, promotion)
	}
	return promotions, s.warnOfObstacles(ctx, p, promotions...)
}
