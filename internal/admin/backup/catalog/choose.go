package catalog

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/workload"
)

// Moment says which backups a restore may take. Its zero value allows all.
type Moment struct {
	// Before, if set, passes over those that began later.
	Before time.Time
	// IDs, if set, are the only ones. Each may be shortened.
	IDs []string
}

// At returns the backups that a moment allows.
func (c Catalog) At(m Moment) (Catalog, error) {
	if len(m.IDs) == 0 {
		return c.Where(func(b Backup) bool { return m.Before.IsZero() || b.Time.Before(m.Before) }), nil
	}
	named := sets.New[string]()
	for _, id := range m.IDs {
		found := c.Where(func(b Backup) bool { return id != "" && strings.HasPrefix(b.ID, id) })
		if len(found) != 1 {
			return nil, fmt.Errorf("%d backups have an ID that begins with %.80q; `backups history` lists them", len(found), id)
		}
		named.Insert(found[0].ID)
	}
	return c.Where(func(b Backup) bool { return named.Has(b.ID) }), nil
}

// Pick is a backup, and those of its claims that are to be taken from it.
type Pick struct {
	Backup
	Taken []string
}

// Choice is what a restore of one namespace takes.
type Choice struct {
	Picks []Pick
	// Unsaved are claims of the named workloads that have no backup.
	Unsaved []string
}

// Choose gives each claim its newest backup in a catalog of one namespace. Names are those of claims or KIND/NAME, and none means all.
// Unless the admin has decided, it refuses to guess between two volumes that had the same claim's name.
func (c Catalog) Choose(names []string, decided bool) (choice Choice, err error) {
	claims, err := c.resolve(names)
	if err != nil {
		return choice, err
	}
	var doubts []error
	for _, claim := range claims {
		backups := c.With(claim)
		if len(backups) == 0 {
			choice.Unsaved = append(choice.Unsaved, claim)
			continue
		}
		newest := backups[0]
		member, _ := newest.Member(claim)
		if rivals := backups.Rivals(member); len(rivals) > 0 && !decided {
			doubts = append(doubts, doubt(claim, append(Catalog{newest}, rivals...)))
		}
		i := slices.IndexFunc(choice.Picks, func(p Pick) bool { return p.ID == newest.ID })
		if i < 0 {
			i, choice.Picks = len(choice.Picks), append(choice.Picks, Pick{Backup: newest})
		}
		choice.Picks[i].Taken = append(choice.Picks[i].Taken, claim)
	}
	if len(doubts) > 0 {
		return Choice{}, fmt.Errorf("%w\nthe newest may be of a claim that was made again empty, or of another cluster; "+
			"choose with --backup ID,ID or --before TIME, or take the newest all the same with --latest", errors.Join(doubts...))
	}
	return choice, nil
}

// Rivals returns the newest backup of each other volume that has had the member's claim, in a catalog of one namespace.
// It leaves out a volume whose backups had ended when the member was restored, since the admin has then chosen the member's data.
func (c Catalog) Rivals(m Member) (rivals Catalog) {
	seen := sets.New(m.PV)
	for _, b := range c {
		// A time in a tag has whole seconds.
		if other, ok := b.Member(m.Claim); ok && !seen.Has(other.PV) && b.Time.Truncate(time.Second).After(m.Restored) {
			seen.Insert(other.PV)
			rivals = append(rivals, b)
		}
	}
	return rivals
}

func doubt(claim string, backups Catalog) error {
	text := fmt.Sprintf("claim %s/%s has backups of %d different volumes, which end with:", backups[0].Namespace, claim, len(backups))
	for _, b := range backups {
		text += fmt.Sprintf("\n  %s of %s, %s", b.ShortID(), b.Time.UTC().Format(time.RFC3339), admin.Size(b.Bytes))
	}
	return errors.New(text)
}

// resolve gives a workload the claims that it had at its newest backup, so none comes back that had been deleted by then.
func (c Catalog) resolve(names []string) ([]string, error) {
	if len(names) == 0 {
		return c.distinct(Backup.Claims), nil
	}
	claims := sets.New[string]()
	for _, name := range names {
		backups := c.Naming(name)
		if len(backups) == 0 {
			return nil, fmt.Errorf("there is no backup of %.300q; there are backups of %.2000q", name, strings.Join(c.names(), " "))
		}
		if claim, ok := claimNamed(name); ok {
			claims.Insert(claim)
		} else {
			claims.Insert(backups[0].Workloads[workload.Canonical(name)]...)
		}
	}
	return sets.List(claims), nil
}

// Naming returns the backups of a claim, or of a workload given as KIND/NAME.
func (c Catalog) Naming(name string) Catalog {
	if claim, ok := claimNamed(name); ok {
		return c.With(claim)
	}
	return c.Where(func(b Backup) bool { return b.Workloads[workload.Canonical(name)] != nil })
}

func claimNamed(text string) (string, bool) { return admin.Selection{Names: []string{text}}.One() }

func (c Catalog) names() []string {
	workloads := c.distinct(func(b Backup) []string { return slices.Collect(maps.Keys(b.Workloads)) })
	return append(workloads, c.distinct(Backup.Claims)...)
}
