package cli

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/copies"
)

// copyRow is one directory that holds a claim's data.
type copyRow struct {
	Node   string    `json:"node"`
	Path   string    `json:"path"`
	Volume string    `json:"volume"`
	Role   wire.Role `json:"role"`
	Epoch  int64     `json:"epoch"`
	// InUse says that the claim's PV names it.
	InUse       bool      `json:"inUse"`
	Consistency string    `json:"consistency"`
	Bytes       int64     `json:"bytes"`
	Changed     time.Time `json:"changed"`
	ReadAt      time.Time `json:"readAt,omitzero"`
	RetiredAt   time.Time `json:"retiredAt,omitzero"`

	asOf time.Time
}

func (c *connection) copiesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "copies CLAIM",
		Short: "List every copy of a claim's data on the nodes' disks",
		Long: `List every copy of a claim's data on every node that answers, with the highest epoch first. It only reads.
The epoch counts the volume's promotions, so the current copy with the highest one is the last that was the volume.`,
		Example: `  local-path-provisioner copies data-db-0 -n shop`,
		Args:    cobra.ExactArgs(1),
	}
	output := outputFlag(cmd, formatWide, formatJSON, formatYAML)
	c.namespaceFlag(cmd, "the claim's namespace")
	return c.attach(cmd, func(ctx context.Context, s *session, args []string) error { return s.listCopies(ctx, args[0], output) })
}

func (s *session) listCopies(ctx context.Context, name string, output *format) error {
	if !volume.ValidClaim(s.Namespace, name) {
		return fmt.Errorf("%.300q is not a claim's name", name)
	}
	inv, err := s.ListHolders(ctx)
	if err != nil {
		return err
	}
	finder, err := s.Finder(inv)
	if err != nil {
		return err
	}
	v, err := s.volumeToFind(finder, volume.Claim{Namespace: s.Namespace, Name: name})
	if err != nil {
		return err
	}
	done := s.Busy(func() string { return "looking at nodes" })
	found := finder.Find(ctx, v)
	done()
	rows := copyRows(v, found.Copies)
	several := slices.ContainsFunc(rows, func(r copyRow) bool { return r.Volume != v.PV })
	if err := list(s.console, output, rows, copyColumns(output.value == formatWide, several), "No node that answered has a copy of claim "+v.Claim.String()+"."); err != nil {
		return err
	}
	if verdict := found.Judge(v); verdict.State != "" {
		s.Note("%s: %s; %s.", verdict.State, verdict.Problem, verdict.Fix)
	}
	incomplete := found.Incomplete()
	if incomplete != nil && len(rows) > 0 {
		s.Note("These nodes may have other copies:\n%v", incomplete)
		return nil
	}
	return incomplete
}

// volumeToFind returns a claim's volume. For a claim that is gone, which may have left copies too, that has only the claim's name.
func (s *session) volumeToFind(finder copies.Finder, claim volume.Claim) (volume.Volume, error) {
	stored, ok := finder.Cache.Claims.Get(claim.String())
	if !ok {
		return volume.Volume{Claim: claim}, nil
	}
	pv, ok := finder.Cache.OurVolume(stored.Spec.VolumeName)
	if !ok {
		return volume.Volume{Claim: claim}, nil
	}
	v, err := finder.Located(volume.FromPV(pv))
	if v.Shared {
		return v, fmt.Errorf("claim %s is on a shared filesystem, at %s, and so has one copy; `orphans` lists archives", v.Claim, printable(v.Path))
	}
	if err != nil {
		s.Note("The claim's PV names %s: %v.", printable(v.Where()), err)
	}
	return v, nil
}

// copyRows has the claim's present volume first.
func copyRows(v volume.Volume, found []copies.Copy) []copyRow {
	var own, earlier []copyRow
	for _, c := range found {
		row := copyRow{
			Node: c.Node, Path: c.Path, Volume: c.PV, Role: c.Role, Epoch: c.Epoch, InUse: c.Is(v) && c.PV == v.PV, Consistency: c.ConsistencyWord(),
			Bytes: c.Bytes, Changed: c.Changed, ReadAt: c.ReadAt, RetiredAt: c.RetiredAt, asOf: c.AsOf(),
		}
		if c.PV == v.PV {
			own = append(own, row)
		} else {
			earlier = append(earlier, row)
		}
	}
	return append(own, earlier...)
}

func copyColumns(wide, severalVolumes bool) []column[copyRow] {
	return []column[copyRow]{
		{"NODE", true, func(r copyRow) string { return r.Node }},
		{"ROLE", true, func(r copyRow) string { return string(r.Role) }},
		{"EPOCH", true, func(r copyRow) string { return strconv.FormatInt(r.Epoch, 10) }},
		{"IN-USE", true, func(r copyRow) string { return strconv.FormatBool(r.InUse) }},
		{"AGE", true, func(r copyRow) string { return age(r.asOf) }},
		{"CONSISTENCY", true, func(r copyRow) string { return r.Consistency }},
		{"SIZE", true, func(r copyRow) string { return size(r.Bytes) }},
		{"PATH", true, func(r copyRow) string { return r.Path }},
		{"VOLUME", wide || severalVolumes, func(r copyRow) string { return r.Volume }},
		{"LAST-CHANGE", wide, func(r copyRow) string { return r.Changed.Format(time.RFC3339) }},
	}
}
