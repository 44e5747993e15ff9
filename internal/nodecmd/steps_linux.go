package nodecmd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"local-path-provisioner/internal/nodework"
	"local-path-provisioner/internal/usage"
	"local-path-provisioner/internal/volume"
)

func (s step) run(verb nodework.Verb) error {
	switch verb {
	case nodework.Survey:
		return s.survey()
	case nodework.Scan:
		return s.report(usage.Scan(context.Background(), s.hostRoot, s.Bases))
	case nodework.Check:
		return s.at(volume.AtOrArchived, volume.Check)
	case nodework.Prepare:
		return s.at(volume.At, func(p volume.Place) error { return volume.Prepare(p, s.RequireEmpty) })
	case nodework.Limit:
		return s.at(volume.At, s.limit)
	case nodework.Unlimit:
		return s.at(volume.AtOrArchived, s.unlimit)
	case nodework.Subpaths:
		return s.at(volume.At, func(p volume.Place) error { return volume.MakeSubpaths(p, s.Subpaths) })
	case nodework.Copy:
		return s.at(volume.At, s.copy)
	case nodework.Rollback:
		return s.at(volume.At, s.rollback)
	case nodework.Move:
		return s.at(volume.AtOrArchived, s.move)
	case nodework.Remove:
		return s.at(volume.AtOrArchived, func(p volume.Place) error { return s.removeWithLimit(p, volume.Delete) })
	}
	return fmt.Errorf("unknown step %q", verb)
}

// at does work on the request's path, if locate accepts it.
func (s step) at(locate func(base, dir string) (volume.Place, error), work func(volume.Place) error) error {
	place, err := locate(s.Base, s.Path)
	if err != nil {
		return err
	}
	return withMend(work(place))
}

func (s step) rollback(place volume.Place) error {
	remove := func(p volume.Place) error { return volume.Rollback(p, s.Subpaths) }
	if s.OwnCopy {
		remove = volume.Delete
	}
	err := s.removeWithLimit(place, remove)
	if errors.Is(err, volume.ErrHoldsData) {
		_, err = fmt.Fprintf(s.out, "kept %q: it holds data\n", place)
	}
	return err
}

func (s step) move(from volume.Place) error {
	to, err := volume.AtOrArchived(s.Base, s.Target)
	if err != nil {
		return err
	}
	err = volume.Move(from, to)
	if s.MissingOK && errors.Is(err, volume.ErrNothingToMove) {
		_, err = fmt.Fprintln(s.out, err)
	}
	return err
}

func (s step) survey() error {
	ctx := context.Background()
	if s.Budget > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.Budget)
		defer cancel()
	}
	return s.report(usage.Survey(ctx, s.hostRoot, s.Bases))
}

func (s step) report(report nodework.Report) error {
	line, err := json.Marshal(report)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(s.out, "%s%s\n", nodework.ReportPrefix, line)
	return err
}
