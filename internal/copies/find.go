// Package copies asks the nodes' disks which copies a volume has, and whether the one that its PV names is the volume.
// The controller and the admin's commands both ask it. It changes nothing.
package copies

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
)

const nodesAtOnce = 8

// Copy is one directory of a volume.
type Copy struct {
	wire.FoundCopy
	Node, Base, Path string
}

// Where names the directory for people.
func (c Copy) Where() string { return fmt.Sprintf("%s on %s", Quote(c.Path), c.Node) }

// Is reports whether this is the directory that a volume, with its node's present name, names.
func (c Copy) Is(v volume.Volume) bool { return c.Node == v.Node.Name && c.Path == v.Path }

// Archived reports whether the copy lies in its base's archive folder.
func (c Copy) Archived() bool { return path.Dir(c.Dir) == wire.ArchiveDir }

// lag ranks a standby behind the other copies of its epoch. Its files are written after the volume's, and hold older data.
func (c Copy) lag() int {
	if c.Role == wire.Standby {
		return 1
	}
	return 0
}

// Findings is what the nodes said.
type Findings struct {
	// Copies has the highest epoch first.
	Copies []Copy
	// Proofs holds, by PV name, nil for each volume that has proved itself and a wire.RefusalError for each that has not.
	Proofs map[string]error
	// identities holds, by PV name, those of the volumes' directories, if there was no search.
	identities map[string]string
	// Untidy are the base paths in which a killed helper has left something aside, each as a volume with only a node and a base.
	// It also has a PV if a move of that has left something, which stays needed only while that move goes on.
	Untidy []volume.Volume
	// Unanswered says, by name, why a node has told nothing, or not everything.
	Unanswered map[string]error
}

// Incomplete names the nodes that have not told everything, or is nil.
func (f Findings) Incomplete() (err error) {
	for _, node := range slices.Sorted(maps.Keys(f.Unanswered)) {
		err = errors.Join(err, fmt.Errorf("%s: %w", node, f.Unanswered[node]))
	}
	return err
}

// Of returns the copies of one volume.
func (f Findings) Of(pv string) []Copy {
	return slices.DeleteFunc(slices.Clone(f.Copies), func(c Copy) bool { return c.PV != pv })
}

// Finder runs read-only helpers.
type Finder struct {
	Cache  *kube.Cache
	Config config.Config
	Runner task.Runner
	// For keeps this finder's helpers apart from those of others that are at work.
	For string
}

// Located returns the volume with its base path and its node's present name.
func (f Finder) Located(v volume.Volume) (volume.Volume, error) {
	if base, err := volume.RemovalBase(v, f.Config); err == nil {
		v.Base = base
	}
	node, err := f.Cache.Nodes.Locate(v.Node)
	if err != nil {
		return v, err
	}
	return v.On(node), nil
}

// InUse returns the Bound volumes on a node's own disks, as Located does.
func (f Finder) InUse(node *corev1.Node) (volumes []volume.Volume) {
	for _, v := range f.Cache.OurVolumesOn(node) {
		if pv, ok := f.Cache.Volumes.Get(v.PV); ok && pv.Status.Phase == corev1.VolumeBound && !volume.IsStandIn(pv) {
			v, _ = f.Located(v)
			volumes = append(volumes, v)
		}
	}
	return volumes
}

// Nodes returns the names of the nodes that could hold a copy.
func (f Finder) Nodes() (names []string) {
	for _, node := range f.Cache.Nodes.List() {
		if !kube.Windows(node) && len(f.basesOn(node)) > 0 {
			names = append(names, node.Name)
		}
	}
	slices.Sort(names)
	return names
}

func (f Finder) basesOn(node *corev1.Node) (bases []string) {
	for _, storage := range f.Config.Storages() {
		bases = append(bases, storage.PathsFor(node.Name, node.Labels)...)
	}
	for _, v := range slices.Concat(f.Cache.OurVolumesOn(node), f.Cache.StandbysOn(node)) {
		bases = append(bases, cmp.Or(v.Base, volume.DeepestBase(bases, v.Path), v.Root()))
	}
	slices.Sort(bases)
	return slices.Compact(bases)
}

// Prove returns nil if a located volume's directory is the volume, a wire.RefusalError if it is not, or why that is not known.
func (f Finder) Prove(ctx context.Context, v volume.Volume) error {
	found := f.Ask(ctx, []string{v.Node.Name}, []volume.Volume{v}, nil)
	if proof, answered := found.Proofs[v.PV]; answered {
		return proof
	}
	return cmp.Or(found.Incomplete(), fmt.Errorf("%s has not answered", v.Node))
}

// Find measures each copy of a volume on every node, and those of the volumes that its claim's name has had before.
func (f Finder) Find(ctx context.Context, v volume.Volume) Findings {
	return f.Ask(ctx, f.Nodes(), []volume.Volume{v}, &wire.Search{PV: v.PV, Prefixes: volume.DirectoryPrefixes(v.PV), Claim: v.Claim.String()})
}

// Ask has some nodes prove those of the located volumes that they hold and, given a search, list their copies.
func (f Finder) Ask(ctx context.Context, nodes []string, volumes []volume.Volume, search *wire.Search) Findings {
	found := Findings{Proofs: map[string]error{}, Unanswered: map[string]error{}, identities: map[string]string{}}
	byNode := map[string][]volume.Volume{}
	for _, v := range volumes {
		byNode[v.Node.Name] = append(byNode[v.Node.Name], v)
	}
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(nodesAtOnce)
	for _, node := range nodes {
		group.Go(func() error {
			reports, err := f.askNode(ctx, node, byNode[node], search)
			mu.Lock()
			defer mu.Unlock()
			if err = errors.Join(err, found.add(node, byNode[node], reports)); err != nil {
				found.Unanswered[node] = err
			}
			return nil
		})
	}
	_ = group.Wait() // Failures are findings.
	slices.SortFunc(found.Copies, func(a, b Copy) int {
		return cmp.Or(
			cmp.Compare(b.Epoch, a.Epoch), cmp.Compare(a.lag(), b.lag()), b.Changed.Compare(a.Changed),
			cmp.Compare(a.Node, b.Node), cmp.Compare(a.Path, b.Path),
		)
	})
	return found
}

// answer is what a helper said of one of the bases that it was asked about.
type answer struct {
	asked wire.Base
	wire.BaseReport
}

func (f Finder) askNode(ctx context.Context, name string, volumes []volume.Volume, search *wire.Search) (answers []answer, err error) {
	node, ok := f.Cache.Nodes.Get(name)
	if !ok || !kube.Ready(node) {
		return nil, task.BlockedOn(name, "the node is not Ready")
	}
	var bases []string
	if search != nil {
		bases = f.basesOn(node)
	}
	for _, t := range task.ForVerify(name, volumes, bases, search) {
		t.Subject += "-" + f.For
		result, err := f.Runner.Run(ctx, t, nil)
		if err != nil {
			return answers, err
		}
		for i, report := range result.Report.Bases[:min(len(result.Report.Bases), len(t.Request.Bases))] {
			answers = append(answers, answer{t.Request.Bases[i], report})
		}
	}
	return answers, nil
}

func (f *Findings) add(node string, volumes []volume.Volume, answers []answer) (failures error) {
	proofs, identities := map[string]error{}, map[string]string{}
	for _, a := range answers {
		for _, v := range a.asked.Volumes {
			identities[path.Join(a.Path, v.Dir)] = a.Identities[v.Dir]
			if refusal, refused := a.Refusals[v.Dir]; refused {
				proofs[path.Join(a.Path, v.Dir)] = refusal
			} else if a.Error == "" {
				proofs[path.Join(a.Path, v.Dir)] = nil
			}
		}
		for _, found := range a.Copies {
			if found.Role == wire.Current && volume.LeftByMove(found.Dir, found.PV) {
				// An earlier release, or a disk that took no writes, has left it unmarked.
				found.Role = wire.Retired
			}
			f.Copies = append(f.Copies, Copy{FoundCopy: found, Node: node, Base: a.Path, Path: path.Join(a.Path, found.Dir)})
		}
		for _, pv := range a.AwaitingLastPass {
			f.Untidy = append(f.Untidy, volume.Volume{PV: pv, Node: volume.Node{Name: node}, Base: a.Path})
		}
		if a.Untidy {
			f.Untidy = append(f.Untidy, volume.Volume{Node: volume.Node{Name: node}, Base: a.Path})
		}
		if a.Error != "" {
			failures = errors.Join(failures, fmt.Errorf("%s: %q", a.Path, a.Error))
		}
	}
	for _, v := range volumes {
		if proof, answered := proofs[v.Path]; answered {
			f.Proofs[v.PV], f.identities[v.PV] = proof, identities[v.Path]
		}
	}
	return failures
}
