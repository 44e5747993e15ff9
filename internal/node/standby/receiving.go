//go:build linux

package standby

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/aside"
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/transfer"
	"local-path-provisioner/internal/node/volumedir"
)

// receiving is the standby's side of one connection.
type receiving struct {
	*standby
	link link
	// stamps has that of each member as the source's manifest lists it, from the first sync on.
	stamps []fstree.Stamp
	// firstTook is how long the first sync has taken, which reads everything.
	firstTook time.Duration
}

// member is a standby's directory during a sync.
type member struct {
	*locked
	wire.SyncMember
	own wire.Metadata
	// journal is nil for a member that has never been whole, and is written directly.
	journal  *journal
	receiver *transfer.Receiver
}

// lockAll returns the members once each is known to be a standby with no sync in its journal. proved says that the volumes have proved themselves.
func (r *receiving) lockAll(proved bool) ([]*member, error) {
	members, err := r.lockEach(proved)
	if err == nil {
		err = r.checkOutlines(members)
	}
	if err != nil {
		unlockAll(members)
		members = nil
	}
	r.holds(oldest(members))
	return members, err
}

// lockEach returns those that it has locked, also if it fails.
func (r *receiving) lockEach(proved bool) (members []*member, err error) {
	for _, m := range r.current().Members {
		next, err := r.lock(m, proved)
		if err != nil {
			return members, explain(m.Path, err)
		}
		members = append(members, next)
	}
	return members, nil
}

func unlockAll(members []*member) {
	for _, m := range members {
		if m.receiver != nil {
			releaseMemorySoon()
		}
		m.journal.close()
		m.unlock()
	}
}

func (r *receiving) lock(m wire.SyncMember, proved bool) (_ *member, err error) {
	place, err := r.node.place(m)
	if err != nil {
		return nil, err
	}
	l, err := lock(place, r.ctx.Done())
	if err != nil {
		return nil, err
	}
	own, err := l.admit(m, proved)
	if err != nil {
		l.unlock()
		return nil, err
	}
	return &member{locked: l, SyncMember: m, own: own}, nil
}

// admit returns the metadata of a directory that is the standby, or becomes that once the volume has proved itself.
func (l *locked) admit(m wire.SyncMember, proved bool) (wire.Metadata, error) {
	own, err := volumedir.StandbyMetadata(l.place)
	vacated := !m.Vacated.At.IsZero() && own.PV != "" && own.CopyRole() == wire.Current && own.Epoch == m.Vacated.Epoch && own.Epoch < m.Proof.Epoch
	switch {
	case vacated && !proved:
		return wire.Metadata{}, nil
	case vacated:
		err = l.becomeStandby(m)
	case err == nil:
		err = l.settle("/")
	}
	if lost := errors.Is(err, transfer.ErrJournal) || errors.Is(err, errUndecided); lost && proved {
		// The instant is lost, and the volume can give another.
		err = l.giveUpJournal()
	} else if lost {
		return wire.Metadata{}, nil
	}
	if err != nil {
		return own, err
	}
	return volumedir.StandbyMetadata(l.place)
}

func (l *locked) becomeStandby(m wire.SyncMember) error {
	// The workload's last writes may still be only in memory.
	if err := l.dir.SyncFilesystem(); err != nil {
		return err
	}
	if _, err := l.recordOutline(""); err != nil {
		return err
	}
	return volumedir.Update(l.place, func(own *wire.Metadata) {
		own.Standing, own.UnfinishedCopy = wire.Standing{Role: wire.Standby, Epoch: m.Proof.Epoch, ReadAt: m.Vacated.At}, true
	})
}

// look finds out what the standby holds, which a failover needs to know while there is no source.
func (r *receiving) look() error {
	members, err := r.lockAll(false)
	defer unlockAll(members)
	for _, m := range members {
		if m.own.Partial() {
			r.seed(m)
		}
	}
	return err
}

// oldest returns the zero time unless every member is whole, and of the same sync, which those of groups that have just joined are not.
func oldest(members []*member) time.Time {
	if len(members) == 0 || slices.ContainsFunc(members, func(m *member) bool { return m.own.Sync != members[0].own.Sync }) {
		return time.Time{}
	}
	return slices.MinFunc(members, func(a, b *member) int { return a.own.ReadAt.Compare(b.own.ReadAt) }).own.ReadAt
}

func (r *receiving) serve() error {
	for {
		var next request
		err := r.link.receive(&next)
		switch {
		case err != nil:
		case next.Verb == begin:
			err = r.sync()
		case next.Verb == check:
			err = r.check(next)
		default:
			err = fmt.Errorf("the source has sent %.40q between two syncs", next.Verb)
		}
		if err != nil {
			return err
		}
	}
}

func (r *receiving) check(asked request) error {
	members, err := r.lockAll(false)
	if err != nil {
		return err
	}
	defer unlockAll(members)
	if asked.Member < 0 || asked.Member >= len(members) {
		return fmt.Errorf("the source has sent a sample of volume %d", asked.Member)
	}
	return r.link.send(answer{Differs: []byte(asked.Sample.DiffersInCopy(members[asked.Member].dir))})
}

func (r *receiving) sync() error {
	if begun := time.Now(); r.firstTook == 0 {
		defer func() { r.firstTook = time.Since(begun) }()
	}
	members, err := r.lockAll(true)
	if err != nil {
		return err
	}
	defer unlockAll(members)
	if err := r.checkBefore(members); err != nil {
		return err
	}
	var ready answer
	id := rand.Text()
	for _, m := range members {
		if !m.own.Partial() {
			m.journal = m.newJournal(id)
		}
		ready.Journaled = append(ready.Journaled, m.journal != nil)
	}
	answered := time.Now()
	if err := r.link.send(ready); err != nil {
		return err
	}
	last, err := r.receivePasses(members)
	if err != nil {
		return err
	}
	if err := r.end(members, last, id, answered.Add(last.After)); err != nil {
		return err
	}
	r.note(nil)
	return r.link.send(answer{})
}

// receivePasses returns the request that follows them.
func (r *receiving) receivePasses(members []*member) (request, error) {
	for {
		var next request
		if err := r.link.receive(&next); err != nil || next.Verb != pass {
			return next, err
		}
		if next.Member < 0 || next.Member >= len(members) {
			return next, fmt.Errorf("the source has sent a pass of volume %d", next.Member)
		}
		m := members[next.Member]
		if err := r.receivePass(m); err != nil {
			return next, explainFull(m.Path, err)
		}
	}
}

func (r *receiving) receivePass(m *member) error {
	if m.receiver == nil {
		hooks := transfer.Hooks{Allow: m.space.Check}
		if m.journal != nil {
			hooks.Journal = m.journal
		}
		m.receiver = transfer.NewReceiver(m.dir, r.link, hooks)
	}
	return m.receiver.Pass()
}

func isFull(err error) bool { return errors.Is(err, aside.ErrNoSpace) || transfer.IsFull(err) }

// explain names the standby.
func explain(path string, err error) error {
	if isFull(err) {
		return explainFull(path, err)
	}
	return fmt.Errorf("the standby at %q: %w", path, err)
}

func explainFull(path string, err error) error {
	if isFull(err) {
		return fmt.Errorf("the standby at %q is out of space: %w; free some on its disk or, if it has come to its size limit, expand the claim", path, err)
	}
	return err
}

func (r *receiving) end(members []*member, last request, id string, instant time.Time) error {
	switch last.Verb {
	case abort:
		return r.takeStamps(members, isDirect)
	case confirm:
	case commit:
		if err := r.commit(members, last.Bytes, id, instant); err != nil {
			return err
		}
	default:
		return fmt.Errorf("the source has sent %.40q during a sync", last.Verb)
	}
	// After a commit too, since the time that was last confirmed is a later one if the clock has been set back.
	if err := confirmAll(members, instant); err != nil {
		return err
	}
	r.holds(instant)
	return nil
}

func confirmAll(members []*member, instant time.Time) error {
	for _, m := range members {
		if m.own.Size != m.Size && m.Size != "" {
			// The next sync tries again.
			_ = volumedir.Update(m.place, func(own *wire.Metadata) { own.Size = m.Size })
		}
		// Without the note, the standby only looks older after a restart.
		if err := volumedir.Confirm(m.place, instant); err != nil && !isFull(err) {
			return err
		}
	}
	return nil
}

// commit has three steps, and each is done for all members before the next. The first member's second step decides for the group.
func (r *receiving) commit(members []*member, bytes []int64, id string, instant time.Time) error {
	if err := r.checkUntouched(members, isJournaled); err != nil {
		return err
	}
	if err := r.checkOurs(members); err != nil {
		return err
	}
	if err := prepareAll(members, bytes, instant); err != nil {
		return err
	}
	for _, m := range members {
		m.journal.mayBeCommitted()
	}
	for _, m := range members {
		if err := volumedir.Update(m.place, func(own *wire.Metadata) {
			own.Epoch, own.Sync, own.ReadAt, own.MountPoint = m.Proof.Epoch, id, instant.UTC(), m.place.IsMountPoint()
			own.Size = cmp.Or(m.Size, own.Size)
		}); err != nil {
			return explainFull(m.Path, err)
		}
	}
	r.holds(instant)
	for _, m := range members {
		if err := m.settle("/"); err != nil {
			r.holds(time.Time{})
			return explainFull(m.Path, err)
		}
	}
	for i, m := range members {
		stamp, err := m.recordOutline(id)
		if err != nil {
			return err
		}
		r.stamps[i] = stamp
	}
	return nil
}
