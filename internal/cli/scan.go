package cli

import (
	"cmp"
	"context"
	"errors"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/copies"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/ownership"
)

// orphan is an archive, or a directory below a base that no PV names.
type orphan struct {
	// Node is empty for a shared filesystem.
	Node string `json:"node,omitempty"`
	Path string `json:"path"`
	// QuotedPath is set for a path that is not UTF-8, which Path cannot show in JSON.
	QuotedPath string    `json:"quotedPath,omitempty"`
	Base       string    `json:"base"`
	Archive    bool      `json:"archive"`
	Bytes      int64     `json:"bytes"`
	Changed    time.Time `json:"changed"`
	// Volume, Namespace and Claim are those that its metadata file or else its name tells.
	Volume     string `json:"volume,omitempty"`
	Namespace  string `json:"namespace,omitempty"`
	Claim      string `json:"claim,omitempty"`
	PurgeAfter string `json:"purgeAfter,omitempty"`
	// UnfinishedCopy says that it holds a part of a clone, an import or a move.
	UnfinishedCopy bool `json:"unfinishedCopy,omitempty"`
	// Role and Epoch are those of its metadata file.
	Role  wire.Role `json:"role,omitempty"`
	Epoch int64     `json:"epoch,omitempty"`

	limitID string
	// owners, metadata and metadataError are those of wire.Found.
	owners        string
	metadata      *wire.Metadata
	metadataError string
	reminder      *corev1.PersistentVolume
	// held says why it may be neither removed nor restored, and heldBy which PV of another node has its path.
	held     error
	heldBy   string
	identity string
	rank     copies.Rank
	// carried says that it has the file of that PV, whose own node is gone or lacks the directory.
	carried bool
}

func (o orphan) String() string { return printable(o.Path) + " on " + siteName(o.Node) }

var usualPV = regexp.MustCompile(`^pvc-[0-9a-f-]{36}$`)

func newOrphan(inv *inventory, site, base string, found wire.Found) orphan {
	o := orphan{
		Node: site, Path: path.Join(base, found.Dir), Base: base,
		Archive: found.Archive, Bytes: found.Bytes, Changed: found.Changed, limitID: found.LimitID,
		UnfinishedCopy: found.UnfinishedCopy, owners: found.Owners, metadata: found.Metadata, metadataError: found.MetadataError, identity: found.Identity,
	}
	if o.metadata != nil {
		o.Role, o.Epoch = o.metadata.CopyRole(), o.metadata.Epoch
	}
	if !utf8.ValidString(o.Path) {
		o.QuotedPath = strconv.Quote(o.Path)
	}
	pv, claim := volume.ParseDefaultName(path.Base(found.Dir))
	o.Volume, o.Namespace, o.Claim = pv, claim.Namespace, claim.Name
	if m := o.metadata; m != nil && volume.ValidClaim(m.Claim.Namespace, m.Claim.Name) {
		if o.Namespace, o.Claim = m.Claim.Namespace, m.Claim.Name; usualPV.MatchString(m.PV) {
			o.Volume = m.PV
		}
	}
	if o.reminder = inv.reminderOf(site, o.Path); o.reminder != nil {
		o.PurgeAfter = o.reminder.Annotations[volume.AnnPurgeAfter]
	}
	return o
}

// basesBySite returns the base paths in today's config, and those that this provisioner's PVs record.
func basesBySite(cfg config.Config, inv *inventory, provisioner string) map[string][]string {
	bases := map[string][]string{}
	add := func(site, base string) {
		if base != "" && !slices.Contains(bases[site], base) {
			bases[site] = append(bases[site], base)
		}
	}
	for _, storage := range cfg.Storages() {
		add(sharedSite, storage.SharedFileSystemPath)
		for _, node := range inv.cache.Nodes.List() {
			for _, base := range storage.PathsFor(node.Name, node.Labels) {
				if !kube.Windows(node) {
					add(node.Name, base)
				}
			}
		}
	}
	for _, h := range inv.holders {
		if h.pv != nil && h.lost == nil && volume.MadeBy(h.pv, provisioner) {
			add(h.Node.Name, h.Base)
		}
	}
	return bases
}

// noDirectory, as a base's Only, matches nothing, where an empty list would mean everything.
const noDirectory = "."

// listings tells a site's scan which directories are held. Given paths, it asks for only those, or nothing if none is there.
func listings(inv *inventory, site string, bases, paths []string) [][]wire.Base {
	var wanted []wire.Base
	for _, base := range bases {
		wanted = append(wanted, wire.Base{Path: base})
	}
	if len(paths) > 0 {
		if !slices.ContainsFunc(paths, func(dir string) bool { return volume.DeepestBase(bases, dir) != "" }) {
			return nil
		}
		for i, base := range bases {
			wanted[i].Only = []string{noDirectory}
			for _, dir := range paths {
				if volume.DeepestBase(bases, dir) == base {
					wanted[i].Only = append(wanted[i].Only, strings.TrimPrefix(dir, base+"/"))
				}
			}
		}
	}
	// A path below no base goes along too: only the node can tell whether it is another name for one that is.
	var held []volume.Volume
	for _, h := range inv.holders {
		// Such a directory is still reported, with the volume that is in its way.
		if inv.mayBeAt(site, h.Volume) && !h.isReminder() && !onAnotherNode(site, h.Volume) {
			held = append(held, volume.Volume{Base: "/", Path: h.Path})
		}
	}
	lists := task.Listings(held, "/")
	for i := range lists {
		lists[i][0].Only = []string{noDirectory}
		lists[i] = append(lists[i], wanted...)
	}
	return lists
}

// scan returns the orphans in a scope, and of those only the given paths, if any. It includes those whose path a volume of another node has.
// If some nodes fail, it returns what the others have along with the error.
func (s *session) scan(ctx context.Context, where scope, paths []string) ([]orphan, error) {
	version, err := s.version()
	if err != nil {
		return nil, err
	}
	inv, err := s.listHolders(ctx)
	if err != nil {
		return nil, err
	}
	if err := inv.checkNode(where.node); err != nil {
		return nil, err
	}
	work := observation{action: actionScan, verb: wire.Scan, doing: "looking at nodes", sites: map[string][][]wire.Base{}}
	sites, err := where.widen(basesBySite(version.Config, inv, s.install.Provisioner), inv, paths)
	if err != nil {
		return nil, err
	}
	for site, bases := range sites {
		if where.node != "" && where.node != site {
			continue
		}
		if lists := listings(inv, site, bases, paths); lists != nil {
			work.sites[site] = lists
			s.noteHiddenBases(inv, site, bases)
		}
	}
	reports, incomplete := s.observe(ctx, inv, work)
	// Volumes may have been made meanwhile.
	if inv, err = s.listHolders(ctx); err != nil {
		return nil, err
	}
	orphans, err := s.rank(ctx, inv, orphansIn(reports, inv, version.Config.BasePaths()))
	return orphans, errors.Join(incomplete, err)
}

// notInUse leaves out the directories that are, or may be, what a PV of another node names.
func notInUse(orphans []orphan) []orphan {
	return slices.DeleteFunc(orphans, func(o orphan) bool {
		return o.rank == copies.Same || o.held != nil && o.rank == copies.Unranked && !o.carried
	})
}

func (s *session) noteHiddenBases(inv *inventory, site string, bases []string) {
	for _, h := range inv.holders {
		for _, base := range bases {
			if volume.Within(h.Path, base) && inv.mayBeAt(site, h.Volume) {
				s.note("Nothing in %s on %s counts as an orphan, since %s has %s.", printable(base), siteName(site), h, printable(h.Path))
			}
		}
	}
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
		found = slices.DeleteFunc(found, func(one wire.Found) bool {
			dir := one.Dir
			for dir != "." && dir != "/" && !dirs.Has(dir) {
				dir = path.Dir(dir)
			}
			return !dirs.Has(dir)
		})
	}
	return found
}

func orphansIn(reports map[string][]wire.BaseReport, inv *inventory, allBases []string) []orphan {
	var orphans []orphan
	for site, bases := range reports {
		for _, base := range bases {
			for _, found := range agreed(base, bases) {
				o := newOrphan(inv, site, base.Path, found)
				_, holdsBase := volume.Join(o.Base, found.Dir, allBases)
				err := inv.owners.MayDestroy(orphanAt(site, o.Base, o.Path))
				o.held = inv.heldElsewhere(site, err)
				if held, ok := errors.AsType[*ownership.HeldError](err); ok {
					o.heldBy = held.Holder.PV
				}
				if holdsBase == nil && (err == nil || o.held != nil) {
					orphans = append(orphans, o)
				}
			}
		}
	}
	order := func(a, b orphan) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Path, b.Path)) }
	slices.SortFunc(orphans, order)
	return slices.CompactFunc(orphans, func(a, b orphan) bool { return order(a, b) == 0 })
}
