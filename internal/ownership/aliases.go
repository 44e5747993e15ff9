package ownership

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

// Aliases maps other volumes' paths to how they are spelt under a directory's own base path. It has those that
// a symlink or a bind mount puts at, in or around that directory.
type Aliases map[string]string

func (a Aliases) respell(path string) string { return cmp.Or(a[path], path) }

// names returns the paths under which volumes may have the directory.
func (d Directory) names() []string { return slices.AppendSeq([]string{d.Path}, maps.Keys(d.Aliases)) }

// FindAliases returns the directory with its Aliases. It asks the node about others, which come from Lookalikes.
func FindAliases(ctx context.Context, runner task.Runner, d Directory, others []string) (Directory, error) {
	if d.Aliases = nil; len(others) == 0 {
		return d, nil
	}
	look := task.Locate(d.Volume)
	look.Request.Others = others
	result, err := runner.Run(ctx, look, nil)
	if err == nil && len(result.Report.Others) != len(others) {
		err = errors.New("the controller's image is too old to tell")
	}
	// Without our binary on the node, the text of the paths is all that there is to go by.
	if err != nil && !errors.Is(err, task.ErrNoBinary) {
		return d, fmt.Errorf("cannot learn whether %s is another name for %s: %w", others[0], d.Where(), err)
	}
	d.Aliases = Aliases{}
	for i, spelt := range result.Report.Others {
		if volume.Overlap(spelt, d.Path) {
			d.Aliases[others[i]] = spelt
		}
	}
	return d, nil
}

// Lookalikes returns the paths under other base paths whose ends fit the directory's.
func (s State) Lookalikes(d Directory) []string {
	paths, own := sets.New[string](), wire.Names(d.Dir())
	consider := func(other volume.Volume) {
		theirs := wire.Names(other.Path)
		if other.Base != "" {
			theirs = wire.Names(other.Dir())
		}
		if (endsIn(own, theirs) || endsIn(theirs, own)) && !volume.Overlap(other.Path, d.Root()) && s.MayShareDisk(d, other) {
			paths.Insert(other.Path)
		}
	}
	for _, pv := range s.onSameDisk(d) {
		// Most volumes lie in the same base, and are passed over before they are read.
		if !volume.Below(d.Root(), volume.PathOf(pv)) {
			consider(volume.FromPV(pv))
		}
	}
	for _, v := range s.beingMade() {
		consider(v)
		consider(v.Making.Source.Volume(v.Node))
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
func (s State) onSameDisk(d Directory) []*corev1.PersistentVolume {
	node, ok := s.Cache.Nodes.Get(d.Node.Name)
	if d.Shared || d.Orphan || !ok {
		return s.Cache.Volumes.List()
	}
	return slices.Concat(s.Cache.Volumes.Near(node), s.Cache.Volumes.Near(nil))
}

func (s State) beingMade() (volumes []volume.Volume) {
	for _, res := range s.Reserved {
		volumes = append(volumes, res.Volume)
	}
	for _, op := range s.Operations.List(task.Filter{Action: task.Create}) {
		if _, reserved := s.Reserved[op.Subject]; !reserved {
			volumes = append(volumes, op.Volume)
		}
	}
	return volumes
}
