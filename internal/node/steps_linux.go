package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/aside"
	"local-path-provisioner/internal/node/usage"
	"local-path-provisioner/internal/node/volumedir"
)

// onVolumes are the steps that work on one volume, and onArchivesToo those that may also be given an archive.
var (
	onVolumes = map[wire.Verb]func(step, volumedir.Place) error{
		wire.Prepare: step.prepare, wire.Limit: step.limit, wire.Relimit: step.relimit, wire.Subvolume: step.subvolume,
		wire.Copy: step.copy, wire.Export: step.export, wire.Import: step.importTar, wire.Rollback: step.rollback,
		wire.Subpaths: func(s step, p volumedir.Place) error { return volumedir.MakeSubpaths(p, s.Subpaths) },
		wire.Record:   func(s step, p volumedir.Place) error { return s.withMetadata(p, volumedir.Refresh) },
		wire.Promote:  settled(step.promote),
		wire.Adopt:    settled(func(s step, p volumedir.Place) error { return s.withMetadata(p, volumedir.RestoreOrphan) }),
		wire.MarkChanged: func(_ step, p volumedir.Place) error {
			return volumedir.Update(p, func(m *wire.Metadata) { m.Copy = wire.Changed })
		},
	}
	onArchivesToo = map[wire.Verb]func(step, volumedir.Place) error{
		wire.Check: step.check, wire.Unlimit: step.unlimit, wire.Move: settled(step.move), wire.Remove: step.remove,
		wire.Disown: func(_ step, p volumedir.Place) error { return volumedir.Disown(p) },
	}
)

func (s step) run(verb wire.Verb) error {
	return s.answering(func(s step) error { return s.do(verb) })
}

func (s step) do(verb wire.Verb) error {
	switch {
	case s.changesSnapshot(verb):
		return fmt.Errorf("%q cannot be a volume: %s is reserved for snapshots", s.Path, wire.SnapshotStore)
	case verb == wire.Survey:
		return s.survey()
	case verb == wire.Scan:
		return s.report(usage.Scan(s.ctx, s.hostRoot, s.Bases))
	case verb == wire.Verify:
		return s.report(usage.Verify(s.ctx, s.hostRoot, s.Bases, s.Search))
	case verb == wire.Mark:
		return s.mark()
	case verb == wire.Thaw:
		// Every step begins with that.
		return nil
	case verb == wire.Watchdog:
		return s.watchdog()
	case verb == wire.Tidy:
		return s.tidy()
	case verb == wire.ExportGroup:
		return s.exportGroup()
	case verb == wire.TakeSnapshots:
		return s.takeSnapshots()
	case verb == wire.RemoveSnapshot:
		return s.removeSnapshot()
	case verb == wire.ListSnapshots:
		return s.report(usage.ListSnapshots(s.ctx, s.hostRoot, s.Bases, s.SnapshotSearch))
	case verb == wire.Send:
		return s.transfer((*transferStep).send)
	case verb == wire.Receive:
		return s.transfer((*transferStep).receive)
	case onVolumes[verb] != nil:
		return s.at(volumedir.At, func(p volumedir.Place) error { return onVolumes[verb](s, p) })
	case onArchivesToo[verb] != nil:
		return s.at(volumedir.AtOrArchived, func(p volumedir.Place) error { return onArchivesToo[verb](s, p) })
	}
	return fmt.Errorf("unknown step %q", verb)
}

// at does work on the request's path, if locate accepts it.
func (s step) at(locate func(base, dir string) (volumedir.Place, error), work func(volumedir.Place) error) error {
	place, err := locate(s.Base, s.Path)
	if err != nil {
		return err
	}
	owner := volumedir.Owner{PV: s.Owner, Epoch: s.Epoch, Spare: s.Spare, Since: s.OwnerSince, Orphan: s.Orphan, Seen: s.SeenOwners}
	place = place.For(owner).Until(s.ctx.Done())
	err = prove(place, s.Proof)
	if err == nil {
		err = work(place)
	}
	if errors.Is(err, volumedir.ErrOtherVolume) {
		// The volume gives up the directory, and its file would stand in the other's way.
		err = errors.Join(err, volumedir.Disown(place))
	}
	return withAdvice(err)
}

// prove passes a request that has no proof, as those of earlier releases' commands.
func prove(place volumedir.Place, proof *wire.Proof) error {
	if proof == nil {
		return nil
	}
	return volumedir.Prove(place, *proof)
}

// provedPlace is for one of the several claims that a step reads, and so names that in a refusal.
func provedPlace(base, dir string, proof wire.Proof, claim string) (volumedir.Place, error) {
	place, err := volumedir.At(base, dir)
	if _, isSnapshot := snapshotAt(place); err == nil && !isSnapshot {
		err = volumedir.Prove(place.For(volumedir.Owner{PV: proof.PV, Epoch: proof.Epoch}), proof)
	}
	if refusal, ok := errors.AsType[wire.RefusalError](err); ok {
		return place, wire.Refuse(refusal.Kind, "claim %s at %q: %s", claim, dir, refusal.Message)
	}
	return place, err
}

func (s step) promote(place volumedir.Place) error {
	if s.Metadata == nil || s.Promotion == nil {
		return errors.New("the request describes no promotion")
	}
	if s.Promotion.From == "" {
		return volumedir.Promote(place, *s.Metadata, *s.Promotion)
	}
	archive, err := volumedir.AtOrArchived(s.Base, s.Promotion.From)
	if err != nil {
		return err
	}
	return volumedir.PromoteArchived(archive, place, *s.Metadata)
}

// record writes the new volume's metadata file, if it is to have one.
func (s step) record(place volumedir.Place, requireEmpty bool) error {
	if s.Metadata == nil {
		return nil
	}
	return volumedir.Arrive(place, *s.Metadata, volumedir.Arrival{RequireEmpty: requireEmpty, InUse: s.InUse, Shared: s.Shared})
}

func (s step) prepare(place volumedir.Place) error {
	if err := s.record(place, s.RequireEmpty); err != nil {
		return err
	}
	// A metadata file is written only for an empty directory, so what that holds now is this volume's own copy.
	return volumedir.Prepare(place, s.RequireEmpty && s.Metadata == nil)
}

func (s step) withMetadata(place volumedir.Place, write func(volumedir.Place, wire.Metadata) error) error {
	if s.Metadata == nil {
		return errors.New("the request has no metadata")
	}
	return write(place, *s.Metadata)
}

func (s step) check(place volumedir.Place) error {
	if err := volumedir.Check(place); err != nil {
		return err
	}
	s.clearAside()
	return volumedir.Surrender(place)
}

func (s step) remove(place volumedir.Place) error {
	// Whatever keeps this from looking, the removal reports.
	if exists, err := place.Exists(); err == nil && !exists {
		s.result.NothingFound = s.MissingOK
	}
	s.clearAside()
	return s.removeWithLimit(place, volumedir.Delete)
}

// clearAside comes before a volume is removed, since what a killed helper has put aside holds its data.
func (s step) clearAside() {
	if err := aside.Clear(s.Base, s.Owner, 0); err != nil {
		s.say("what an earlier copy has put aside stays: %v", err)
	}
}

func (s step) rollback(place volumedir.Place) error {
	discard := s.OwnCopy
	own, unread := volumedir.Metadata(place)
	if own.Role != "" && !own.Partial() {
		// Only a move gives a file a role, so the cluster has gone back to before work that the disk has seen done.
		return s.kept("%q: it is a copy of the volume that is %s at epoch %d", place, own.Role, own.Epoch)
	}
	if unread == nil {
		discard = own.UnfinishedCopy || s.OwnCopy && s.Use == wire.NeverBound
	}
	remove := func(p volumedir.Place) error { return volumedir.Rollback(p, s.Subpaths) }
	if discard {
		remove = volumedir.Delete
	}
	err := s.removeWithLimit(place, remove)
	holdsData := errors.Is(err, volumedir.ErrHoldsData)
	if holdsData {
		err = fmt.Errorf("%q: it %w", place, err)
	} else if !errors.Is(err, volumedir.ErrOtherVolume) {
		return err
	}
	err = s.kept("%v", err)
	if holdsData && s.Use == wire.MaybeUsed {
		// `restore` needs the file to bring back the same claim.
		return err
	}
	return errors.Join(err, volumedir.Disown(place))
}

// kept tells of data that the step leaves in place.
func (s step) kept(format string, args ...any) error {
	what := fmt.Sprintf(format, args...)
	s.result.Kept = wire.LastLines(what)
	_, err := fmt.Fprintln(s.out, wire.KeptPrefix+what)
	return err
}

func (s step) move(from volumedir.Place) error {
	to, err := volumedir.AtOrArchived(s.Base, s.Target)
	if err != nil {
		return err
	}
	if s.Metadata != nil {
		return volumedir.Restore(from, to, *s.Metadata)
	}
	if s.Spare {
		s.result.StaysInPlace, err = volumedir.Retire(from, to)
	} else {
		err = volumedir.Move(from, to)
	}
	if s.result.StaysInPlace {
		return nil
	}
	if s.MissingOK && errors.Is(err, volumedir.ErrNothingToMove) {
		s.result.NothingFound = true
		return nil
	}
	if err == nil && s.Size != "" {
		// A full disk does not stop archiving.
		_ = volumedir.Update(to.For(volumedir.Owner{PV: s.Owner}), func(m *wire.Metadata) { m.Size = s.Size })
	}
	return err
}

func (s step) survey() error {
	ctx := s.ctx
	if s.Budget > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.Budget)
		defer cancel()
	}
	report := usage.Survey(ctx, s.hostRoot, s.Bases)
	usage.AddProofs(&report, s.hostRoot, s.Bases)
	if len(s.Others) > 0 {
		report.Others = usage.Respell(s.hostRoot, s.Path, s.Others)
	}
	return s.report(report)
}

func (s step) report(report wire.Report) error {
	line, err := json.Marshal(report)
	if err != nil {
		return err
	}
	// The answer about one directory is needed by a create or a delete, which must work without a route to the kubelet's logs.
	if s.Path != "" {
		s.result.Report = &report
	}
	_, err = fmt.Fprintf(s.out, "%s%s\n", wire.ReportPrefix, line)
	return err
}
