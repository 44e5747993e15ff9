package mover

import (
	"context"
	"time"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/wire"
)

// Each write of a record goes to etcd and to everyone who watches PVs. So a pass's progress is written
// each time that the pass has lasted twice as long, until the writes are this far apart.
const writeProgressEvery = time.Minute

// progressLog keeps one volume's progress in the record.
type progressLog struct {
	run    *run
	volume int

	latest, written             wire.Progress
	changed, passBegun, wroteAt time.Time
}

// note takes what a sender says, and returns for how long that has not changed.
func (l *progressLog) note(ctx context.Context, progress wire.Progress) (idle time.Duration) {
	progress.Key = ""
	if progress == l.latest {
		return time.Since(l.changed)
	}
	news := progress.Pass != l.latest.Pass || progress.Waiting != l.latest.Waiting
	l.latest, l.changed = progress, time.Now()
	if news {
		l.passBegun = time.Now()
	}
	if news || time.Since(l.wroteAt) >= min(l.wroteAt.Sub(l.passBegun), writeProgressEvery) {
		l.write(ctx)
	}
	return 0
}

// write brings the record up to date.
func (l *progressLog) write(ctx context.Context) {
	if l.latest == l.written || l.latest.Pass == 0 && l.latest.Waiting == "" {
		return
	}
	l.written, l.wroteAt = l.latest, time.Now()
	// The next save that matters fails too.
	_ = l.run.Save(ctx, func(m *move.Move) {
		v := &m.Volumes[l.volume]
		v.Progress, m.Message = l.latest, ""
		if reached := l.latest.Done + l.latest.Files; reached > v.Furthest {
			// A long copy over a link that breaks now and then does get there.
			v.Furthest, m.Failures = reached, 0
		}
	})
}
