package kit

import (
	"encoding/json"
	"os"
	"path"
	"path/filepath"
	"time"

	"local-path-provisioner/internal/api/standby"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

// WithStandby has a claim ask for a standby at an interval, such as "1s".
func WithStandby(interval string) ClaimOption { return Annotated(standby.AnnInterval, interval) }

// StandbyOf returns the standby that a claim's PV records.
func (e *Env) StandbyOf(claim string) (volume.Standby, bool) {
	e.T.Helper()
	return volume.StandbyOf(e.AwaitBound(claim))
}

// AwaitStandby awaits a standby whose directory has been made.
func (e *Env) AwaitStandby(claim string) (found volume.Standby) {
	e.T.Helper()
	e.Await("a standby of claim "+claim, func() error {
		found, _ = e.StandbyOf(claim)
		return Expect(found.Prepared, "its PV records %+v", found)
	})
	return found
}

// AwaitSynced returns a claim's standby once that has committed all that was written before the call, and has applied it.
func (e *Env) AwaitSynced(claim string) (found volume.Standby) {
	e.T.Helper()
	since := time.Now()
	e.Await("a sync of claim "+claim, func() error {
		found = e.AwaitStandby(claim)
		// The nodes have the machine's clock.
		asOf := e.StandbyInstant(found)
		return Expect(asOf.After(since) && !e.HasJournal(found), "the standby at %s is as of %s", found.Copy.Where(), asOf)
	})
	return found
}

// standbyFiles begins the names of a standby's metadata file and of those beside it.
func (e *Env) standbyFiles(s volume.Standby) string {
	return e.NodePath(s.Copy.Node.Name, path.Join(s.Copy.Base, wire.MetadataDir, s.Copy.Dir(), s.Copy.PV))
}

// StandbyInstant returns the time of which a standby's disk says that it holds the volume, or zero if it is not a whole standby.
func (e *Env) StandbyInstant(s volume.Standby) time.Time {
	var m wire.Metadata
	text, err := os.ReadFile(e.standbyFiles(s) + ".json")
	if err != nil || json.Unmarshal(text, &m) != nil || m.Role != wire.Standby || m.Partial() {
		return time.Time{}
	}
	if info, err := os.Stat(e.standbyFiles(s) + ".standby.confirmed"); err == nil && info.ModTime().After(m.ReadAt) {
		return info.ModTime()
	}
	return m.ReadAt
}

// HasJournal reports whether a standby has a sync that is being received or applied.
func (e *Env) HasJournal(s volume.Standby) bool {
	files, _ := filepath.Glob(e.standbyFiles(s) + ".standby.journal.*") // The pattern is well-formed.
	return len(files) > 0
}
