//go:build failover

package failover

import (
	"encoding/json"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

// phase is how far a group's sync has come, as far as that shows from outside.
type phase int

const (
	// unseen is also the start of a sync, while the source only reads.
	unseen phase = iota
	// receiving may come before a pause and after it.
	receiving
	paused
	// committing lasts from the last pass until every member's metadata file names the sync. Only a group of several claims shows it.
	committing
	applying
)

func (p phase) String() string {
	return [...]string{"outside a sync", "while the journal was received", "during the pause", "during the commit", "while the journal was applied"}[p]
}

// sight watches the syncs of one database. It reads only files, so it can look every millisecond.
type sight struct {
	paused func() bool
	// folders has the one with each standby's metadata file and journal, and pvs the name that these begin with.
	folders, pvs []string
}

func (s *site) sightOn(d *database, standbys []volume.Standby) sight {
	v := sight{paused: d.cgroups.PauseProbe()}
	for _, member := range standbys {
		v.folders = append(v.folders, s.NodePath(s.standby, path.Join(member.Copy.Base, wire.MetadataDir, member.Copy.Dir())))
		v.pvs = append(v.pvs, member.Copy.PV)
	}
	return v
}

func (v sight) look() phase {
	if v.paused() {
		return paused
	}
	var phases []phase
	for i := range v.folders {
		if p := journalPhase(v.folders[i], v.pvs[i]); p != unseen {
			phases = append(phases, p)
		}
	}
	switch {
	case len(phases) == 0:
		return unseen
	case slices.Min(phases) != slices.Max(phases):
		return committing
	}
	return phases[0]
}

// journalPhase goes by the names of the journal's files, which end in the sync's ID and a part.
func journalPhase(folder, pv string) (p phase) {
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		name, ok := strings.CutPrefix(entry.Name(), pv+".standby.journal.")
		if !ok {
			continue
		}
		var metadata wire.Metadata
		text, _ := os.ReadFile(path.Join(folder, pv+".json"))
		_ = json.Unmarshal(text, &metadata) // Without one, nothing has been committed.
		switch id, part, _ := strings.Cut(name, "."); {
		case id == metadata.Sync:
			return applying
		case part == "group":
			p = committing
		default:
			p = max(p, receiving)
		}
	}
	return p
}

// await returns in a phase, or in the next one that is seen if a sync passes it unseen. A cut that misses is still a cut, so it gives up in the end.
func (v sight) await(wanted phase) {
	const giveUpAfter = 30 * time.Second
	// A sync that is under way may be past that phase.
	seenEnd := false
	for begun := time.Now(); time.Since(begun) < giveUpAfter; time.Sleep(time.Millisecond) {
		now := v.look()
		seenEnd = seenEnd || now < committing
		if now == wanted || seenEnd && now >= committing && now > wanted {
			return
		}
	}
}
