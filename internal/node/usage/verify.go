//go:build linux

package usage

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/aside"
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/quota"
	"local-path-provisioner/internal/node/volumedir"
)

// Verify has each base's volumes prove themselves and, given a search, lists the copies that it finds.
func Verify(ctx context.Context, hostRoot string, wanted []wire.Base, search *wire.Search) wire.Report {
	bases := describeBases(hostRoot, wanted)
	for _, b := range bases {
		if b.report.Error == "" {
			b.fail(b.proveVolumes())
		}
		if search != nil && b.readable() {
			b.fail(b.findCopies(ctx, *search))
			b.report.Untidy, b.report.AwaitingLastPass = aside.HasAbandoned(b.local), aside.Moves(b.local)
		} else if b.readable() {
			b.identifyVolumes(ctx)
		}
	}
	return reportOf(bases)
}

// AddProofs adds to a survey's report which of the volumes that have a proof fail it.
func AddProofs(report *wire.Report, hostRoot string, wanted []wire.Base) {
	for i, w := range wanted {
		// A disk that has not answered the survey would hang here too.
		if report.Bases[i].Error == "" && slices.ContainsFunc(w.Volumes, func(v wire.Volume) bool { return v.Proof != nil }) {
			b := describeBases(hostRoot, []wire.Base{w})[0]
			_ = b.proveVolumes() // Only a refusal is news to a survey.
			report.Bases[i].Refusals = b.report.Refusals
		}
	}
}

func (b *base) place(dir string) (volumedir.Place, error) {
	return volumedir.AtOrArchived(b.local, b.local+"/"+dir)
}

// proveVolumes returns the failures that say nothing of whether a directory is the volume.
func (b *base) proveVolumes() (failures error) {
	b.report.Refusals = map[string]wire.RefusalError{}
	for _, v := range b.Volumes {
		place, err := b.place(v.Dir)
		if err == nil && v.Proof != nil {
			err = volumedir.Prove(place, *v.Proof)
		}
		if refusal, ok := errors.AsType[wire.RefusalError](err); ok {
			b.report.Refusals[v.Dir] = refusal
		} else {
			failures = errors.Join(failures, err)
		}
	}
	return failures
}

// identifyVolumes leaves out the directories that cannot be opened, of which their proofs tell.
func (b *base) identifyVolumes(ctx context.Context) {
	b.report.Identities = map[string]string{}
	for _, v := range b.Volumes {
		if found := (wire.FoundCopy{Dir: v.Dir}); b.describeCopy(ctx, &found, false) == nil {
			b.report.Identities[v.Dir] = found.Identity
		}
	}
}

func (b *base) findCopies(ctx context.Context, search wire.Search) error {
	files, err := volumedir.Copies(b.local, func(m wire.Metadata) bool {
		if !search.Measures() {
			return m.Role != "" || strings.HasPrefix(m.Directory, wire.ArchiveDir+"/")
		}
		return m.PV == search.PV || m.Claim.Namespace+"/"+m.Claim.Name == search.Claim
	})
	if err != nil {
		return err
	}
	var copies []wire.FoundCopy
	for _, m := range files {
		m.Role = m.CopyRole()
		copies = append(copies, wire.FoundCopy{
			Dir: m.Directory, PV: m.PV, Standing: m.Standing, HasMetadata: true, Consistency: m.Copy, Partial: m.Partial(),
		})
	}
	if search.PV != "" {
		named, err := b.namedAfter(search)
		if err != nil {
			return err
		}
		for _, dir := range named {
			if !slices.ContainsFunc(copies, func(c wire.FoundCopy) bool { return c.Dir == dir }) && !b.hasOtherOwner(dir, search.PV) {
				copies = append(copies, wire.FoundCopy{Dir: dir, PV: search.PV, Standing: wire.Standing{Role: wire.Current}})
			}
		}
	}
	for _, found := range copies {
		if err := b.describeCopy(ctx, &found, search.Measures()); err == nil {
			b.report.Copies = append(b.report.Copies, found)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// hasOtherOwner reports whether a directory with a volume's name has since been restored as another volume.
func (b *base) hasOtherOwner(dir, pv string) bool {
	place, err := b.place(dir)
	if err != nil {
		return true
	}
	seen, _ := volumedir.Inspect(place)
	return seen.Last != nil && seen.Last.PV != pv && strings.Contains(dir, pv)
}

// namedAfter returns the directories that may be a volume's without having its file: those that the request lists for it, and those with its PV's name.
func (b *base) namedAfter(search wire.Search) (dirs []string, err error) {
	for _, v := range b.Volumes {
		if v.Proof != nil && v.Proof.PV == search.PV {
			dirs = append(dirs, v.Dir)
		}
	}
	for _, folder := range []string{"", wire.ArchiveDir} {
		dir, err := fstree.Open(path.Join(b.local, folder))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		_, names, err := dir.Entries()
		dir.Close()
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if slices.ContainsFunc(search.Prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
				dirs = append(dirs, path.Join(folder, name))
			}
		}
	}
	return dirs, nil
}

func (b *base) describeCopy(ctx context.Context, found *wire.FoundCopy, measure bool) error {
	place, err := b.place(found.Dir)
	if err != nil {
		return err
	}
	parent, err := place.Parent()
	if err != nil {
		return err
	}
	defer parent.Close()
	dir, err := parent.ChildOrMount(place.Name())
	if err != nil {
		return err
	}
	defer dir.Close()
	found.Journaled = found.Role == wire.Standby && volumedir.HasJournal(place.For(volumedir.Owner{PV: found.PV}))
	if found.Identity, err = volumedir.Identity(dir); err != nil || !measure {
		return err
	}
	size, err := fstree.Measure(ctx, dir)
	if err != nil {
		return err
	}
	limit, err := quota.FindIn(parent, dir)
	found.Bytes, found.Changed, found.Empty, found.LimitID = size.Bytes, size.Changed, size.Inodes == 1, limit.String()
	return err
}
