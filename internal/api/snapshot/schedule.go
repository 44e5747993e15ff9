package snapshot

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/volume"
)

// Period cuts time into stretches that begin at round times in UTC. A week begins on Monday.
type Period time.Duration

const (
	day = 24 * time.Hour
	// monthly stands for the calendar's months, and equals no length that someone can give.
	monthly        = Period(-1)
	shortestPeriod = 10 * time.Second
	longestTime    = 10 * 365 * day
)

var namedPeriods = map[string]Period{"hourly": Period(time.Hour), "daily": Period(day), "weekly": Period(7 * day), "monthly": monthly}

// Start returns the beginning of the stretch that has t.
func (p Period) Start(t time.Time) time.Time {
	if t = t.UTC(); p == monthly {
		return time.Date(t.Year(), t.Month(), 1, 0, 0, 0, 0, time.UTC)
	}
	return t.Truncate(time.Duration(p))
}

// Next returns the beginning of the stretch after it.
func (p Period) Next(t time.Time) time.Time {
	if p == monthly {
		return p.Start(t).AddDate(0, 1, 0)
	}
	return p.Start(t).Add(time.Duration(p))
}

// Schedule says, for each period, for how many of its stretches a snapshot is kept.
type Schedule map[Period]int

// ScheduleOf returns the schedule of a claim with these annotations. The class may be nil. optsOut says that the annotation is "none".
func ScheduleOf(annotations map[string]string, class *storagev1.StorageClass, most int) (s Schedule, optsOut bool, err error) {
	text, where := strings.TrimSpace(annotations[volume.AnnSchedule]), "the claim"
	if text == "" && class != nil {
		text, where = strings.TrimSpace(class.Annotations[volume.AnnSchedule]), "class "+class.Name
	}
	if text == "" || strings.EqualFold(text, "none") {
		return nil, text != "", nil
	}
	if s, err = ParseSchedule(text, most); err != nil {
		return nil, false, fmt.Errorf(`annotation %s of %s is %.80q: %w; give a list such as "hourly=24,daily=7", or "none"`, volume.AnnSchedule, where, text, err)
	}
	return s, false, nil
}

var spacedEquals = regexp.MustCompile(`\s*=\s*`)

// ParseSchedule reads a list such as "hourly=24,daily=7", which must keep fewer than most.
func ParseSchedule(text string, most int) (Schedule, error) {
	s := Schedule{}
	for _, rule := range listed(spacedEquals.ReplaceAllString(text, "=")) {
		name, number, _ := strings.Cut(rule, "=")
		period, err := parsePeriod(name)
		if err != nil {
			return nil, err
		}
		count, err := strconv.ParseUint(number, 10, 16)
		if err != nil || count == 0 {
			return nil, fmt.Errorf("%s needs the number of snapshots to keep, from 1 to %d", name, most-1)
		}
		if s[period] != 0 {
			return nil, fmt.Errorf("%s is there twice", name)
		}
		s[period] = int(count)
	}
	if len(s) == 0 {
		return nil, errors.New("it has no rule")
	}
	return s, s.Fits(most)
}

// Fits fails if the schedule could come to need more snapshots than a claim may have.
func (s Schedule) Fits(most int) error {
	var total int
	for _, count := range s {
		total += count
	}
	// The next one is taken before the oldest goes.
	if total >= most {
		return fmt.Errorf("it keeps %d snapshots and needs one more, and a claim may have %d", total, most)
	}
	return nil
}

// Shortest returns the length of the shortest period, or the limit if that is less.
func (s Schedule) Shortest(limit time.Duration) time.Duration {
	for period := range s {
		if period != monthly {
			limit = min(limit, time.Duration(period))
		}
	}
	return limit
}

// parsePeriod takes a unit only in lower case, since "1M" would be a minute and is likely to mean a month.
func parsePeriod(name string) (Period, error) {
	if period, named := namedPeriods[strings.ToLower(name)]; named {
		return period, nil
	}
	length, err := ParseTime(name)
	if err != nil || length < shortestPeriod || length%time.Second != 0 {
		return 0, fmt.Errorf("%.40q is not hourly, daily, weekly, monthly or a time such as 15m, in whole seconds and at least %s", name, shortestPeriod)
	}
	return Period(length), nil
}

// ParseTime reads a time with its unit, as Go writes it or in whole days.
func ParseTime(text string) (time.Duration, error) {
	text = strings.TrimSpace(text)
	length, err := time.ParseDuration(text)
	if days, ok := strings.CutSuffix(text, "d"); ok {
		var count uint64
		count, err = strconv.ParseUint(days, 10, 16)
		length = time.Duration(count) * day
	}
	if err != nil || length <= 0 || length > longestTime {
		return 0, fmt.Errorf("%.40q is not a time with its unit, such as 90m, 48h or 7d, of at most ten years", text)
	}
	return length, nil
}

// With returns the schedule that keeps what either does.
func (s Schedule) With(other Schedule) Schedule {
	both := Schedule{}
	maps.Copy(both, s)
	for period, count := range other {
		both[period] = max(both[period], count)
	}
	return both
}

// DueAfter returns when the snapshot after one of that time is due. The schedule must have a rule.
func (s Schedule) DueAfter(last time.Time) (due time.Time) {
	for period := range s {
		if next := period.Next(last); due.IsZero() || next.Before(due) {
			due = next
		}
	}
	return due
}

// Keeps returns those of the times of good snapshots that stay: the newest, and for each rule the first of each of the last stretches.
// Only stretches that have one count, so nothing goes while no new one comes.
func (s Schedule) Keeps(times []time.Time) (kept []time.Time) {
	if len(times) == 0 {
		return nil
	}
	times = slices.SortedFunc(slices.Values(times), time.Time.Compare)
	kept = append(kept, times[len(times)-1])
	for period, count := range s {
		firsts := slices.CompactFunc(slices.Clone(times), func(a, b time.Time) bool { return period.Start(a).Equal(period.Start(b)) })
		kept = append(kept, firsts[max(0, len(firsts)-count):]...)
	}
	return kept
}

func scheduledName(at time.Time) string { return "auto-" + at.UTC().Format("20060102-150405") }

// NewScheduled is NewGroup for a schedule.
func NewScheduled(namespace, class string, claims []string, at time.Time) []*snapshotv1.VolumeSnapshot {
	group := NewGroup(namespace, scheduledName(at), class, claims)
	for _, s := range group {
		metav1.SetMetaDataAnnotation(&s.ObjectMeta, AnnScheduled, at.UTC().Format(time.RFC3339))
	}
	return group
}

// ScheduledAt reports whether a schedule has made the snapshot. One that someone has made from the YAML of such a one has another name.
func ScheduledAt(s *snapshotv1.VolumeSnapshot) (time.Time, bool) {
	at, err := time.Parse(time.RFC3339, s.Annotations[AnnScheduled])
	return at, err == nil && s.Labels[LabelName] == scheduledName(at) && strings.HasPrefix(s.Name, scheduledName(at)+"-")
}
