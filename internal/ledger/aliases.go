package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/layout"
	"local-path-provisioner/internal/nodework"
	"local-path-provisioner/internal/record"
	"local-path-provisioner/internal/task"
)

// Aliases maps other volumes' paths to how they are spelt under a directory's own base path. It has those that
// a symlink or a bind mount puts at, in or around that directory.
type Aliases map[string]string

func (a Aliases) respell(path string) string { return cmp.Or(a[path], path) }

// names returns the paths under which volumes may have the directory.
func (d Directory) names() []string { return slices.AppendSeq([]string{d.Path}, maps.Keys(d.Aliases)) }

// FindAliases returns the directory with its Aliases. It asks the node only if another volume's path looks like one.
func (l *Ledger) FindAliases(ctx context.Context, runner task.Runner, d Directory) (Directory, error) {
	others := l.lookalikes(d)
	if d.Aliases = nil; len(others) == 0 {
		return d, nil
	}
	look := task.Locate(d.Volume)
	look.Request.Others = others
	result, err := runner.Run(ctx, look)
	if err == nil && len(result.Report.Others) != len(others) {
		err = errors.New("the controller's image is too old to tell")
	}
	// Without our binary on the node, the text of the paths is all that there is to go by.
	if err != nil && !errors.Is(err, task.ErrNoBinary) {
		return d, fmt.Errorf("cannot learn whether %s is another name for %s: %w", others[0], d.Where(), err)
	}
	d.Aliases = Aliases{}
	for i, spelt := range result.Report.Others {
		if layout.Overlap(spelt, d.Path) {
			d.Aliases[others[i]] = spelt
		}
	}
	return d, nil
}

// lookalikes returns the paths under other base paths whose ends fit the directory's.
func (l *Ledger) lookalikes(d Directory) []string {
	paths, own := sets.New[string](), nodework.Names(d.Dir())
	consider := func(other record.Volume) {
		theirs := nodework.Names(other.Path)
		if other.Base != "" {
			theirs = nodework.Names(other.Dir())
		}
		if (endsIn(own, theirs) || endsIn(theirs, own)) && !layout.Overlap(other.Path, d.Root()) && l.MayShareDisk(d, other) {
			paths.Insert(other.Path)
		}
	}
	for _, pv := range l.onSameDisk(d) {
		// Most volumes lie in the same base, and are passed over before they are read.
		if !layout.Below(d.Root(), record.PathOf(pv)) {
			consider(record.FromPV(pv))
		}
	}
	for _, v := range l.beingMade() {
		consider(v)
		consider(record.Volume{Base: v.Making.Source.Base, Path: v.Making.Source.Path, Shared: v.Making.Source.Shared, Node: v.Node})
	}
	return sets.List(paths)
}

// endsIn reports whether outer's last name is one of inner's, and the names before it agree as far as both have any.
func endsIn(inner, outer []string) bool {
	for end := 1; end <= len(inner) && len(outer) > 0; end++ {
		if n := min(end, len(outer)); slices.Equal(inner[end-n:end], outer[len(outer)-n:]) {
			return true
		}
	}
	return false
}

// onSameDisk returns at least the PVs that may be on the directory's disk.
func (l *Ledger) onSameDisk(d Directory) []*corev1.PersistentVolume {
	node, ok := l.cache.Nodes.Get(d.Node.Name)
	if d.Shared || d.Orphan || !ok {
		return l.cache.Volumes.List()
	}
	return slices.Concat(l.cache.Volumes.Near(node), l.cache.Volumes.Near(nil))
}

func (l *Ledger) beingMade() (volumes []record.Volume) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, draft := range l.drafts {
		volumes = append(volumes, draft.Volume)
	}
	for _, helper := range l.cache.Helpers.Creating(func(pv string) bool { return l.drafts[pv].PV != "" }) {
		volumes = append(volumes, helper.Volume)
	}
	return volumes
}
