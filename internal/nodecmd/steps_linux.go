package nodecmd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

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
		return s.at(volume.AtOrArchived, check)
	case nodework.Prepare:
		return s.at(volume.At, s.prepare)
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
		return s.at(volume.AtOrArchived, s.remove)
	case nodework.Adopt:
		return s.at(volume.At, s.adopt)
	case nodework.Disown:
		return s.at(volume.AtOrArchived, volume.Disown)
	}
	return fmt.Errorf("unknown step %q", verb)
}

// at does work on the request's path, if locate accepts it.
func (s step) at(locate func(base, dir string) (volume.Place, error), work func(volume.Place) error) error {
	place, err := locate(s.Base, s.Path)
	if err != nil {
		return err
	}
	place = place.For(volume.Owner{PV: s.Owner, Since: s.OwnerSince, Orphan: s.Orphan, Seen: s.SeenOwners})
	err = work(place)
	if errors.Is(err, volume.ErrOtherVolume) {
		// The volume gives up the directory, and its file would stand in the other's way.
		err = errors.Join(err, volume.Disown(place))
	}
	return withMend(err)
}

// record writes the new volume's metadata file, if it is to have one.
func (s step) record(place volume.Place, requireEmpty bool) error {
	if s.Metadata == nil {
		return nil
	}
	return volume.Record(place, *s.Metadata, volume.Arrival{RequireEmpty: requireEmpty, InUse: s.InUse, Shared: s.Shared})
}

func (s step) prepare(place volume.Place) error {
	if err := s.record(place, s.RequireEmpty); err != nil {
		return err
	}
	// A metadata file is written only for an empty directory, so what that holds now is this volume's own copy.
	return volume.Prepare(place, s.RequireEmpty && s.Metadata == nil)
}

func (s step) adopt(place volume.Place) error {
	if s.Metadata == nil {
		return errors.New("the request has no metadata")
	}
	return volume.Adopt(place, *s.Metadata)
}

func check(place volume.Place) error {
	if err := volume.Check(place); err != nil {
		return err
	}
	return volume.Surrender(place)
}

func (s step) remove(place volume.Place) error {
	// Whatever keeps this from looking, the removal reports.
	if exists, err := place.Exists(); err == nil && !exists {
		if err := s.foundNothing(); err != nil {
			return err
		}
	}
	return s.removeWithLimit(place, volume.Delete)
}

// foundNothing tells the controller, whose event must not say that data was wiped or archived.
func (s step) foundNothing() error {
	if !s.MissingOK {
		return nil
	}
	err := os.WriteFile(s.messageFile, []byte(nodework.NothingFound), 0o600)
	if errors.Is(err, unix.ENOSPC) {
		return nil // A full disk must not stop a delete.
	}
	return err
}

func (s step) rollback(place volume.Place) error {
	discard := s.OwnCopy
	if own, err := volume.Metadata(place); err == nil {
		discard = own.UnfinishedCopy || s.OwnCopy && s.NeverBound
	}
	remove := func(p volume.Place) error { return volume.Rollback(p, s.Subpaths) }
	if discard {
		remove = volume.Delete
	}
	err := s.removeWithLimit(place, remove)
	if errors.Is(err, volume.ErrHoldsData) {
		err = fmt.Errorf("%q: it %w", place, err)
	} else if !errors.Is(err, volume.ErrOtherVolume) {
		return err
	}
	_, err = fmt.Fprintf(s.out, "%s%v\n", nodework.KeptPrefix, err)
	return errors.Join(err, volume.Disown(place))
}

func (s step) move(from volume.Place) error {
	to, err := volume.AtOrArchived(s.Base, s.Target)
	if err != nil {
		return err
	}
	err = volume.Move(from, to, s.Metadata)
	if s.MissingOK && errors.Is(err, volume.ErrNothingToMove) {
		return s.foundNothing()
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
	report := usage.Survey(ctx, s.hostRoot, s.Bases)
	if len(s.Others) > 0 {
		report.Others = usage.Respell(s.hostRoot, s.Path, s.Others)
	}
	return s.report(report)
}

// maxMessageBytes is below what the kubelet keeps of a termination message.
const maxMessageBytes = 2 << 10

func (s step) report(report nodework.Report) error {
	line, err := json.Marshal(report)
	if err != nil {
		return err
	}
	// The answer about one directory is needed by a create or a delete, which must work without a route to the kubelet's logs.
	if message := nodework.ReportPrefix + string(line); s.Path != "" && len(message) < maxMessageBytes {
		_ = os.WriteFile(s.messageFile, []byte(message), 0o600) // The log has it too.
	}
	_, err = fmt.Fprintf(s.out, "%s%s\n", nodework.ReportPrefix, line)
	return err
}
