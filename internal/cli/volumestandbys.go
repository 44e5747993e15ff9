package cli

import (
	"context"
	"time"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/standbys"
	"local-path-provisioner/internal/api/volume"
)

// standbyRow is a volume's standby, as `volumes` shows it.
type standbyRow struct {
	Node  string         `json:"node"`
	Path  string         `json:"path"`
	State standbys.State `json:"state"`
	// AsOf and AgeSeconds are set for a whole one.
	AsOf       time.Time `json:"asOf,omitzero"`
	AgeSeconds *int64    `json:"ageSeconds,omitempty"`
}

// describeStandbys fills in the rows' standbys. It starts no helper unless there is one, and what it cannot find out stays unknown.
func (s *session) describeStandbys(ctx context.Context, inv *admin.Inventory, rows []*volumeRow) {
	var recorded []volume.Standby
	for _, row := range rows {
		if standby, ok := volume.StandbyOf(row.holder.Stored); ok {
			row.Standby = &standbyRow{Node: standby.Copy.Node.Name, Path: standby.Copy.Path, State: standbys.Unknown}
			recorded = append(recorded, standby)
		}
	}
	if len(recorded) == 0 {
		return
	}
	finder, err := s.Finder(inv)
	if err != nil {
		s.Note("The standbys' ages are unknown: %v", err)
		return
	}
	done := s.Busy(func() string { return "looking at standbys" })
	sights := standbys.Look(ctx, finder, recorded)
	done()
	told := map[string]bool{}
	for _, row := range rows {
		sight, ok := sights[row.Volume]
		if !ok {
			continue
		}
		row.Standby.State = sight.State
		if sight.State == standbys.Whole {
			row.Standby.AsOf, row.Standby.AgeSeconds = sight.AsOf.UTC(), new(int64(max(0, time.Since(sight.AsOf)).Seconds()))
		}
		if sight.State == standbys.Unknown && !told[row.Standby.Node] {
			told[row.Standby.Node] = true
			s.Note("Claim %s: %v", row.holder.Claim, sight.Problem)
		}
	}
}

func (r *standbyRow) node() string {
	if r == nil {
		return ""
	}
	return r.Node
}

func (r *standbyRow) age() string {
	switch {
	case r == nil:
		return ""
	case r.State != standbys.Whole:
		return "<" + string(r.State) + ">"
	}
	return standbyAge(r.AsOf)
}
