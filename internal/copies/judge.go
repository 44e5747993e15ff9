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
	if newer, ok := Newer(v, all); ok {
		return Verdict{
			volume.Outdated, fmt.Sprintf("%s, and %s is %s at epoch %d", named, newer.Where(), newer.Role, newer.Epoch),
			fmt.Sprintf("`%s` compares the copies, and `%s` adopts the newer one", list, PromoteCommand(v.Claim, newer)),
		}
	}
	// A retired copy in the archive is all that a move leaves on its source.
	retired := slices.ContainsFunc(all, func(c Copy) bool { return c.Role == wire.Retired && c.Epoch == v.Epoch })
	switch {
	case task.Refused(proof, wire.Outdated), proof != nil && retired:
		return Verdict{
			volume.Outdated, named + ", which has been retired; no node that answered has the newer copy",
			fmt.Sprintf("bring that node back, or choose among `%s` with `kubectl local-path promote`", list),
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

// Newer returns the best of the copies that were promoted without the knowledge of a located volume's PV.
func Newer(v volume.Volume, all []Copy) (Copy, bool) {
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
	case c.Role == wire.Incoming:
		return fmt.Sprintf("its data was read at %s, and the copy %s", age(c.ReadAt), c.Consistency.Describe())
	case c.Role == wire.Retired:
		return fmt.Sprintf("it was the volume until %s, and is consistent", age(c.RetiredAt))
	}
	return fmt.Sprintf("it was last changed at %s", age(c.Changed))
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
