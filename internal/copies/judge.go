package copies

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/util/duration"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

// Verdict says how the disks disagree with a PV, and what to do about it. Its State is empty if nothing was found against the PV.
type Verdict struct {
	State        volume.DiskState
	Problem, Fix string
}

// Judge compares a located volume with what the nodes said.
func (f Findings) Judge(v volume.Volume) Verdict {
	all, proof := f.Of(v.PV), f.Proofs[v.PV]
	list := fmt.Sprintf("kubectl local-path copies %s -n %s", v.Claim.Name, v.Claim.Namespace)
	named := fmt.Sprintf("the disks are ahead of the cluster, as after a restore of etcd: the PV names %s at epoch %d", v.Where(), v.Epoch)
	if newer, ok := newerThan(v, all); ok {
		return Verdict{
			volume.Outdated, fmt.Sprintf("%s, and %s is %s at epoch %d", named, newer.Where(), newer.Role, newer.Epoch),
			fmt.Sprintf("`%s` compares the copies, and `%s` adopts the newer one", list, PromoteCommand(v.Claim, newer)),
		}
	}
	// A retired copy in the archive is all that a move leaves on its source.
	retired := slices.ContainsFunc(all, func(c Copy) bool {
		return c.Role == wire.Retired && c.Epoch == v.Epoch && c.Node == v.Node.Name && c.Base == v.Root()
	})
	switch {
	case task.Refused(proof, wire.Outdated), proof != nil && retired:
		return Verdict{
			volume.Outdated, named + ", which a move has retired",
			fmt.Sprintf("`%s` lists the copies on the nodes that answer, and `kubectl local-path promote` adopts one", list),
		}
	case proof != nil:
		return Verdict{
			volume.Missing, fmt.Sprintf("at %s, %v", v.Where(), proof),
			fmt.Sprintf("stop the workload, and mount the disk. If it is lost, `%s` lists the other copies. "+
				"If the directory does hold the data, say so with `kubectl local-path record %s -n %s --data-is-there`", list, v.Claim.Name, v.Claim.Namespace),
		}
	}
	return Verdict{}
}

// newerThan returns the best of the copies that were promoted without the knowledge of a located volume's PV.
func newerThan(v volume.Volume, all []Copy) (Copy, bool) {
	own := slices.IndexFunc(all, func(c Copy) bool { return c.Is(v) })
	for _, c := range all {
		// A move that began after a restore of etcd gives an epoch a second time.
		rival := own >= 0 && c.Epoch == v.Epoch && c.Epoch > 0 && c.Role == wire.Current && c.Move != all[own].Move
		if c.Role != wire.Incoming && !c.Partial && (c.Epoch > v.Epoch || rival) {
			return c, true
		}
	}
	return Copy{}, false
}

// Rank is how a directory that no PV names stands to the one that its volume's PV does.
type Rank int

const (
	// Unranked has no live volume, or may be that volume's own directory.
	Unranked Rank = iota
	// Same is the volume's own directory, seen from another node or under another name.
	Same
	// Spare is another directory, and the volume has proved itself at its own.
	Spare
	// MayBeLast is an older copy of a volume that has not proved itself.
	MayBeLast
	// Newer has been promoted without the PV's knowledge.
	Newer
)

// Rank ranks a directory by its metadata file, if it has one, and its identity.
func (f Findings) Rank(v volume.Volume, m *wire.Metadata, identity string) Rank {
	proof, answered := f.Proofs[v.PV]
	own := m != nil && m.PV == v.PV
	switch theirs := f.identities[v.PV]; {
	case theirs != "" && theirs == identity:
		return Same
	case own && m.Epoch > v.Epoch && m.CopyRole() != wire.Incoming && !m.Partial():
		return Newer
	case answered && proof == nil && theirs != "" && identity != "":
		return Spare
	case own && (m.Epoch < v.Epoch || m.CopyRole() != wire.Current):
		return MayBeLast
	}
	return Unranked
}

// AsOf returns the time whose state the copy holds.
func (c Copy) AsOf() time.Time {
	if (c.Role == wire.Incoming || c.Role == wire.Standby) && !c.ReadAt.IsZero() {
		return c.ReadAt
	}
	return c.Changed
}

// ConsistencyWord says in one word whether a database would recover from the copy.
func (c Copy) ConsistencyWord() string {
	switch {
	case c.Partial:
		return "partial"
	case c.Role == wire.Incoming && c.Consistency == wire.Changed:
		return "inconsistent"
	}
	return "consistent"
}

// PromoteCommand returns the command that points a claim at a copy.
func PromoteCommand(claim volume.Claim, c Copy) string {
	return fmt.Sprintf("kubectl local-path promote %s -n %s --node %s --path %s", claim.Name, claim.Namespace, c.Node, shellWord(c.Path))
}

// Describe says how old and how consistent a copy is.
func (c Copy) Describe() string {
	age := func(t time.Time) string {
		return fmt.Sprintf("%s (%s ago)", t.UTC().Format(time.RFC3339), duration.HumanDuration(max(0, time.Since(t))))
	}
	switch {
	case c.Partial:
		return "it holds only a part of the volume"
	case c.Role == wire.Incoming && c.ReadAt.IsZero():
		return fmt.Sprintf("it was filled from an export or a snapshot at %s, and is %s", age(c.Changed), c.ConsistencyWord())
	case c.Role == wire.Incoming:
		return fmt.Sprintf("its data was read at %s, and the copy %s", age(c.ReadAt), c.Consistency.Describe())
	case c.Role == wire.Standby:
		return fmt.Sprintf("it is a standby that holds the volume as it was at %s, and is consistent", age(c.ReadAt))
	case c.Role == wire.Retired && !c.RetiredAt.IsZero():
		return fmt.Sprintf("it was the volume until %s, and is consistent", age(c.RetiredAt))
	}
	return fmt.Sprintf("it is %s at epoch %d, and was last changed at %s", c.Role, c.Epoch, age(c.Changed))
}

// Kept says of a spare copy, which may be all that is left of its volume, what it holds and how to use it.
func (f Finder) Kept(ctx context.Context, spare volume.Volume) string {
	found := f.Ask(ctx, []string{spare.Node.Name}, []volume.Volume{spare}, &wire.Search{PV: spare.Owner()})
	kept := fmt.Sprintf("the copy at %s is kept", spare.Where())
	i := slices.IndexFunc(found.Copies, func(c Copy) bool { return c.Is(spare) })
	switch {
	case i < 0:
		return fmt.Sprintf("%s; `kubectl local-path copies %s -n %s` says how old and how consistent it is, and `promote` uses it", kept, spare.Claim.Name, spare.Claim.Namespace)
	case found.Copies[i].Partial:
		return fmt.Sprintf("%s: %s, so it cannot be promoted; take from it what you can", kept, found.Copies[i].Describe())
	}
	return fmt.Sprintf("%s: %s; to use it, run `%s`", kept, found.Copies[i].Describe(), PromoteCommand(spare.Claim, found.Copies[i]))
}

// Quote quotes a name from a node's disk if a terminal would not show it as it is.
func Quote(name string) string {
	if strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }) {
		return strconv.Quote(name)
	}
	return name
}

// shellWord keeps a path one word in a command that someone will paste.
func shellWord(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("/._-", r)
	}) {
		return text
	}
	return "'" + strings.ReplaceAll(Quote(text), "'", `'\''`) + "'"
}
