// Package catalog reads a restic repository's snapshots as backups of claims. It decides which of them a restore takes, and which may go.
// It changes nothing.
package catalog

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"local-path-provisioner/internal/admin/backup/restic"
	"local-path-provisioner/internal/api/volume"
)

// Tag is on each snapshot that the job has made. No other is ever read or removed.
const Tag = "local-path"

// The other tags are KEY=VALUE. They outlive the release that wrote them, so keys are only ever added.
const (
	tagNamespace = "namespace"
	// tagClaim has NAME:PV, and :SECONDS after that for a volume that has been restored.
	tagClaim = "claim"
	// tagWorkload has KIND/NAME, and :CLAIM for each claim that the workload had.
	tagWorkload = "workload"
)

// Backup is one export of a group of claims.
type Backup struct {
	ID   string
	Time time.Time
	// Path is that of the tar in the snapshot, and Bytes its size.
	Path  string
	Bytes int64

	// Pinned says that it has KeepTag.
	Pinned bool

	Cluster, Namespace string
	Members            []Member
	// Workloads has those that used the members, as KIND/NAME. Each has all its claims of that time, also those of other groups.
	Workloads map[string][]string
}

// Member is one claim of a backup.
type Member struct {
	Claim string
	// PV tells the claim from an earlier or a later one with its name. A move, a rollback and a failover keep it.
	PV string
	// Restored is when an admin last gave the volume the data of a backup, if ever.
	Restored time.Time
}

// ShortID is as restic prints it.
func (b Backup) ShortID() string { return ShortID(b.ID) }

// ShortID returns the beginning of an ID, by which restic knows it too.
func ShortID(id string) string { return id[:min(len(id), 8)] }

// Member returns the backup's claim of that name.
func (b Backup) Member(claim string) (Member, bool) {
	i := slices.IndexFunc(b.Members, func(m Member) bool { return m.Claim == claim })
	if i < 0 {
		return Member{}, false
	}
	return b.Members[i], true
}

// Claims returns the members' names.
func (b Backup) Claims() (names []string) {
	for _, m := range b.Members {
		names = append(names, m.Claim)
	}
	return names
}

var plainWorkload = regexp.MustCompile(`^[a-z0-9-]{1,63}/[a-z0-9.-]{1,253}$`)

// File describes the backup to restic.
func (b Backup) File() restic.File {
	tags := []string{Tag, tagNamespace + "=" + b.Namespace}
	for _, m := range b.Members {
		tag := tagClaim + "=" + m.Claim + ":" + m.PV
		if !m.Restored.IsZero() {
			tag += ":" + strconv.FormatInt(m.Restored.Unix(), 10)
		}
		tags = append(tags, tag)
	}
	for _, workload := range slices.Sorted(maps.Keys(b.Workloads)) {
		// A pod may name any text as its owner, and a comma would begin another tag.
		if plainWorkload.MatchString(workload) {
			tags = append(tags, tagWorkload+"="+workload+":"+strings.Join(b.Workloads[workload], ":"))
		}
	}
	return restic.File{Name: b.Namespace + "_group_" + b.Members[0].Claim + ".tar", Host: b.Cluster, Tags: tags}
}

// Catalog is some backups, the newest first.
type Catalog []Backup

// Of passes over the snapshots that are not backups of ours.
func Of(snapshots []restic.Snapshot) (c Catalog) {
	for _, snapshot := range snapshots {
		if b, ok := parse(snapshot); ok {
			c = append(c, b)
		}
	}
	slices.SortFunc(c, func(a, b Backup) int { return cmp.Or(b.Time.Compare(a.Time), cmp.Compare(a.ID, b.ID)) })
	return c
}

func parse(s restic.Snapshot) (Backup, bool) {
	if !slices.Contains(s.Tags, Tag) || len(s.Paths) != 1 {
		return Backup{}, false
	}
	b := Backup{ID: s.ID, Time: s.Time, Path: s.Paths[0], Bytes: s.Summary.Bytes, Cluster: s.Host, Workloads: map[string][]string{}}
	for _, tag := range s.Tags {
		key, value, _ := strings.Cut(tag, "=")
		switch fields := strings.Split(value, ":"); {
		case tag == KeepTag:
			b.Pinned = true
		case key == tagNamespace:
			b.Namespace = value
		case key == tagWorkload:
			b.Workloads[fields[0]] = fields[1:]
		case key == tagClaim && len(fields) > 1:
			b.Members = append(b.Members, parseMember(fields))
		}
	}
	invalid := slices.ContainsFunc(b.Members, func(m Member) bool { return !volume.ValidClaim(b.Namespace, m.Claim) })
	return b, len(b.Members) > 0 && !invalid
}

func parseMember(fields []string) Member {
	m := Member{Claim: fields[0], PV: fields[1]}
	if len(fields) > 2 {
		if seconds, err := strconv.ParseInt(fields[2], 10, 64); err == nil {
			m.Restored = time.Unix(seconds, 0)
		}
	}
	return m
}

// Where returns the backups that pass a test.
func (c Catalog) Where(passes func(Backup) bool) Catalog {
	return slices.DeleteFunc(slices.Clone(c), func(b Backup) bool { return !passes(b) })
}

// OfCluster returns those that one cluster has made.
func (c Catalog) OfCluster(cluster string) Catalog {
	return c.Where(func(b Backup) bool { return b.Cluster == cluster })
}

// In returns those of a namespace.
func (c Catalog) In(namespace string) Catalog {
	return c.Where(func(b Backup) bool { return b.Namespace == namespace })
}

// With returns those that have a claim of this name.
func (c Catalog) With(claim string) Catalog {
	return c.Where(func(b Backup) bool { return slices.Contains(b.Claims(), claim) })
}

// Namespaces returns those that have a backup, sorted.
func (c Catalog) Namespaces() []string {
	return c.distinct(func(b Backup) []string { return []string{b.Namespace} })
}

// Clusters returns those that have made a backup, sorted.
func (c Catalog) Clusters() []string {
	return c.distinct(func(b Backup) []string { return []string{b.Cluster} })
}

func (c Catalog) distinct(of func(Backup) []string) (all []string) {
	for _, b := range c {
		all = append(all, of(b)...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}
