package orphans

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/copies"
	"local-path-provisioner/internal/ownership"
)

// Scan returns the orphans in a scope. It includes those whose path a volume of another node has, which NotInUse leaves out.
// If some nodes fail, it returns what the others have along with the error.
func Scan(ctx context.Context, s *admin.Session, where Scope) ([]Orphan, error) {
	return scan(ctx, s, where, nil)
}

// scan asks about only the given paths, if there are any.
func scan(ctx context.Context, s *admin.Session, where Scope, paths []string) ([]Orphan, error) {
	version, err := s.Version()
	if err != nil {
		return nil, err
	}
	inv, err := s.ListHolders(ctx)
	if err != nil {
		return nil, err
	}
	if err := inv.CheckNode(where.Node); err != nil {
		return nil, err
	}
	sites := inv.BasesBySite(version.Config)
	if err := where.widen(sites, inv, paths); err != nil {
		return nil, err
	}
	work := admin.Observation{Action: admin.ActionScan, Verb: wire.Scan, Doing: "looking at nodes", Sites: map[string][][]wire.Base{}}
	for site, bases := range sites {
		if where.Node != "" && where.Node != site {
			continue
		}
		if lists := listings(inv, site, bases, paths); lists != nil {
			work.Sites[site] = lists
			noteHiddenBases(s, inv, site, bases)
		}
	}
	reports, incomplete := s.Observe(ctx, inv, work)
	// Volumes may have been made meanwhile.
	if inv, err = s.ListHolders(ctx); err != nil {
		return nil, err
	}
	finder, err := s.Finder(inv)
	if err != nil {
		return nil, errors.Join(incomplete, err)
	}
	found := orphansIn(reports, inv, version.Config.BasePaths())
	rank(ctx, finder, found)
	return found, incomplete
}

// noDirectory, as a base's Only, matches nothing, where an empty list would mean everything.
const noDirectory = "."

// listings tells a site's scan which directories are held. Given paths, it asks for only those, or nothing if none is there.
func listings(inv *admin.Inventory, site string, bases, paths []string) [][]wire.Base {
	belowABase := func(dir string) bool { return volume.DeepestBase(bases, dir) != "" }
	if len(paths) > 0 && !slices.ContainsFunc(paths, belowABase) {
		return nil
	}
	// A path below no base goes along too: only the node can tell whether it is another name for one that is.
	var held []volume.Volume
	for _, h := range inv.Holders {
		// A directory whose path a volume of another node has is still reported, with the volume that is in its way.
		if mayBeAt(inv, site, h.Volume) && !h.AwaitsPurge() && !onAnotherNode(site, h.Volume) {
			held = append(held, volume.Volume{Base: "/", Path: h.Path})
		}
	}
	for _, standby := range inv.StandbysAt(site) {
		held = append(held, volume.Volume{Base: "/", Path: standby.Path})
	}
	lists, wanted := task.Listings(held, "/"), wantedIn(bases, paths)
	for i := range lists {
		lists[i][0].Only = []string{noDirectory}
		lists[i] = append(lists[i], wanted...)
	}
	return lists
}

// wantedIn asks each base for those of the paths that lie in it or, given none, for everything.
func wantedIn(bases, paths []string) (wanted []wire.Base) {
	for _, base := range bases {
		var only []string
		if len(paths) > 0 {
			only = []string{noDirectory}
		}
		for _, dir := range paths {
			if volume.DeepestBase(bases, dir) == base {
				only = append(only, strings.TrimPrefix(dir, base+"/"))
			}
		}
		wanted = append(wanted, wire.Base{Path: base, Only: only})
	}
	return wanted
}

func noteHiddenBases(console admin.Console, inv *admin.Inventory, site string, bases []string) {
	for _, h := range inv.Holders {
		for _, base := range bases {
			if volume.Within(h.Path, base) && mayBeAt(inv, site, h.Volume) {
				console.Note("Nothing in %s on %s counts as an orphan, since %s has %s.", copies.Quote(base), admin.SiteName(site), h, copies.Quote(h.Path))
			}
		}
	}
}

// orphansIn returns what the nodes have found and the cluster does not account for, by node and path.
func orphansIn(reports map[string][]wire.BaseReport, inv *admin.Inventory, allBases []string) []Orphan {
	var all []Orphan
	for site, bases := range reports {
		for _, base := range bases {
			for _, found := range agreed(base, bases) {
				if o, ok := judge(inv, New(site, base.Path, found), allBases); ok {
					all = append(all, o)
				}
			}
		}
	}
	order := func(a, b Orphan) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Path, b.Path)) }
	slices.SortFunc(all, order)
	return slices.CompactFunc(all, func(a, b Orphan) bool { return order(a, b) == 0 })
}

// judge adds what the cluster knows of a directory. It reports false for one that holds a base path, or that its own site is using.
func judge(inv *admin.Inventory, o Orphan, allBases []string) (Orphan, bool) {
	if _, err := volume.Join(o.Base, o.Found.Dir, allBases); err != nil {
		return o, false
	}
	if _, recorded := inv.StandbyOver(o.Node, o.Path); recorded {
		return o, false
	}
	o.PurgePV = purgePVOf(inv, o)
	if o.PurgePV != nil {
		o.PurgeAfter = o.PurgePV.Annotations[volume.AnnPurgeAfter]
	}
	refusal := inv.MayDestroy(directoryAt(o.Node, o.Base, o.Path))
	if held, ok := errors.AsType[*ownership.HeldError](refusal); ok {
		o.heldBy = held.Holder.PV
	}
	o.Held = heldElsewhere(inv, o.Node, refusal)
	return o, refusal == nil || o.Held != nil
}

// agreed returns what all reports of a base found. A helper that got part of a long list takes the rest for orphans.
func agreed(base wire.BaseReport, all []wire.BaseReport) []wire.Found {
	found := slices.Clone(base.Found)
	for _, report := range all {
		if report.Path != base.Path {
			continue
		}
		dirs := sets.New[string]()
		for _, other := range report.Found {
			dirs.Insert(other.Dir)
		}
		found = slices.DeleteFunc(found, func(one wire.Found) bool { return !isOrLiesIn(one.Dir, dirs) })
	}
	return found
}

func isOrLiesIn(dir string, dirs sets.Set[string]) bool {
	for dir != "." && dir != "/" && !dirs.Has(dir) {
		dir = path.Dir(dir)
	}
	return dirs.Has(dir)
}
