package snapshot

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/volume"
)

const hourly, daily, weekly = Period(time.Hour), Period(day), Period(7 * day)

// thursday is the last day of a month and of a year.
var thursday = time.Date(2026, 12, 31, 9, 10, 54, 0, time.UTC)

func annotated(schedule string) map[string]string {
	return map[string]string{volume.AnnSchedule: schedule}
}

func TestSchedulesAsPeopleTypeThem(t *testing.T) {
	usual := Schedule{hourly: 24, daily: 7}
	for text, want := range map[string]Schedule{
		"hourly=24,daily=7":           usual,
		" hourly = 24 , daily = 7 ":   usual,
		"hourly=24 daily=7":           usual,
		"Hourly=24,DAILY=7":           usual,
		"hourly=24\ndaily=7\n":        usual,
		"hourly=24,\r\n\tdaily=7\r\n": usual,
		",hourly=24,,daily=7,":        usual,
		"1h=024,1d=7":                 usual,
		"10s=1,1h30m=2,weekly=3":      {Period(10 * time.Second): 1, Period(90 * time.Minute): 2, weekly: 3},
		"30d=2,monthly=3":             {Period(30 * day): 2, monthly: 3},
		"hourly=63":                   {hourly: 63},
		"3650d=1":                     {Period(3650 * day): 1},
	} {
		if got, optsOut, err := ScheduleOf(annotated(text), nil, 64); err != nil || optsOut || !maps.Equal(got, want) {
			t.Errorf("%q gives %v, %t, %v", text, got, optsOut, err)
		}
	}
}

func TestWrongSchedules(t *testing.T) {
	for text, reason := range map[string]string{
		"hourly":                          "hourly needs the number of snapshots to keep, from 1 to 63",
		"hourly=":                         "needs the number",
		"hourly=0":                        "needs the number",
		"hourly=-1":                       "needs the number",
		"hourly=1.5":                      "needs the number",
		"hourly=99999999999999999999":     "from 1 to 63",
		"hourly=24;daily=7":               "needs the number",
		"hourly=60,daily=4":               "keeps 64 snapshots and needs one more, and a claim may have 64",
		"hourly=1,60m=2":                  "60m is there twice",
		"yearly=1":                        `"yearly" is not hourly`,
		"0 * * * *":                       `"0" is not hourly`,
		"=3":                              `"" is not hourly`,
		"1M=12":                           `"1M" is not hourly`,
		"9s=1":                            "at least 10s",
		"10.5s=1":                         "whole seconds",
		"-1h=1":                           "is not hourly",
		"65535d=1":                        "is not hourly",
		"213504d=1":                       "is not hourly",
		"none,hourly=1":                   `"none" is not hourly`,
		",":                               "has no rule",
		"\x1b[2J=1":                       `"\x1b[2J" is not`,
		strings.Repeat("hourly", 100_000): "is not hourly",
	} {
		got, optsOut, err := ScheduleOf(annotated(text), nil, 64)
		if got != nil || optsOut || err == nil || !strings.Contains(err.Error(), reason) || len(err.Error()) > 400 {
			t.Errorf("%.40q gives %v, %t, %.500v; want %q", text, got, optsOut, err, reason)
		}
	}
}

func TestTheClaimOutranksItsClass(t *testing.T) {
	for _, c := range []struct {
		claim, class string
		want         Schedule
		optsOut      bool
		wrong        string
	}{
		{},
		{class: "daily=7", want: Schedule{daily: 7}},
		{claim: " ", class: "daily=7", want: Schedule{daily: 7}},
		{claim: "hourly=2", class: "nonsense", want: Schedule{hourly: 2}},
		{claim: " None\n", class: "daily=7", optsOut: true},
		{class: "none", optsOut: true},
		{claim: "nonsense", class: "daily=7", wrong: "of the claim"},
		{class: "nonsense", wrong: "of class fast"},
	} {
		class := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "fast", Annotations: annotated(c.class)}}
		got, optsOut, err := ScheduleOf(annotated(c.claim), class, 64)
		if !maps.Equal(got, c.want) || optsOut != c.optsOut || !failsWith(err, c.wrong) {
			t.Errorf("%+v gives %v, %t, %v", c, got, optsOut, err)
		}
	}
}

func failsWith(err error, text string) bool {
	return text == "" && err == nil || text != "" && err != nil && strings.Contains(err.Error(), text)
}

func TestParseTime(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"48h": 2 * day, " 7d\n": 7 * day, "1h30m": 90 * time.Minute, "3650d": longestTime, //nolint:gocritic // People type those spaces.
		"": 0, "48": 0, "d": 0, "0s": 0, "0d": 0, "-1h": 0, "-1d": 0, "1.5d": 0, "1w": 0, "3651d": 0, "65535d": 0, "213504d": 0, "9999999999h": 0,
	} {
		if got, err := ParseTime(text); got != want || (err == nil) != (want > 0) {
			t.Errorf("%q gives %s, %v", text, got, err)
		}
	}
}

func TestDueAtRoundTimesInUTC(t *testing.T) {
	for want, s := range map[string]Schedule{
		"2026-12-31T09:15:00Z": {Period(15 * time.Minute): 1},
		"2026-12-31T10:00:00Z": {hourly: 1, daily: 1},
		"2027-01-01T00:00:00Z": {monthly: 1, weekly: 1},
		"2027-01-04T00:00:00Z": {weekly: 1},
	} {
		if got := s.DueAfter(thursday.In(time.FixedZone("", 15*3600+1800))).Format(time.RFC3339); got != want {
			t.Errorf("%v is due at %s, want %s", s, got, want)
		}
	}
}

func TestWithKeepsWhatEitherDoes(t *testing.T) {
	one := Schedule{hourly: 2, daily: 7}
	if got := one.With(Schedule{hourly: 5, daily: 1, weekly: 1}); !maps.Equal(got, Schedule{hourly: 5, daily: 7, weekly: 1}) || len(one) != 2 {
		t.Errorf("got %v, and the first is now %v", got, one)
	}
}

func pruned(s Schedule, times []time.Time) []time.Time {
	return slices.Compact(slices.SortedFunc(slices.Values(s.Keeps(times)), time.Time.Compare))
}

// Each run has outages of up to some months, which must cost no rule any of its snapshots.
func TestPruningAfterEachSnapshot(t *testing.T) {
	periods := []Period{Period(7 * time.Minute), Period(10 * time.Minute), hourly, daily, weekly, monthly}
	for seed := range uint64(100) {
		random, s, total := rand.New(rand.NewPCG(seed, 0)), Schedule{}, 0
		for _, i := range random.Perm(len(periods))[:1+random.IntN(3)] {
			s[periods[i]] = 1 + random.IntN(5)
			total += s[periods[i]]
		}
		all, kept := []time.Time{thursday}, []time.Time{thursday}
		for range 60 {
			last := all[len(all)-1]
			now := s.DueAfter(last)
			if random.IntN(5) == 0 {
				now = now.Add(time.Second << random.IntN(24))
			}
			all, kept = append(all, now), pruned(s, append(kept, now))
			switch {
			case !now.After(last):
				t.Fatalf("seed %d: after %s, the next is due at %s", seed, last, now)
			case !slices.Contains(kept, now) || len(kept) > total:
				t.Fatalf("seed %d: at %s, %v keeps %v", seed, now, s, kept)
			case !slices.Equal(pruned(s, kept), kept):
				t.Fatalf("seed %d: %v prunes %v further, although no new one has come", seed, s, kept)
			case !slices.Equal(pruned(s, all), kept):
				t.Fatalf("seed %d: %v has pruned one that it needs later: it keeps %v, want %v", seed, s, kept, pruned(s, all))
			}
		}
	}
}

func TestKeepsTheFirstOfEachStretch(t *testing.T) {
	midnight := daily.Start(thursday)
	at := func(hours ...int) (times []time.Time) {
		for _, hour := range hours {
			times = append(times, midnight.Add(time.Duration(hour)*time.Hour))
		}
		return times
	}
	s := Schedule{hourly: 2, daily: 2}
	if got, want := pruned(s, at(3, -48, -24, -1, 0, 1, 2)), at(-24, 0, 2, 3); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if got := s.Keeps(nil); got != nil {
		t.Errorf("of none, it keeps %v", got)
	}
}

func TestOnlyWhatAScheduleHasMadeCountsAsScheduled(t *testing.T) {
	for name, c := range map[string]struct {
		edit func(*snapshotv1.VolumeSnapshot)
		want bool
	}{
		"as it was made":         {func(*snapshotv1.VolumeSnapshot) {}, true},
		"a copy by another name": {func(s *snapshotv1.VolumeSnapshot) { s.Name = "mine" }, false},
		"with another label":     {func(s *snapshotv1.VolumeSnapshot) { s.Labels[LabelName] = "before" }, false},
		"without the annotation": {func(s *snapshotv1.VolumeSnapshot) { s.Annotations = nil }, false},
		"with another time":      {func(s *snapshotv1.VolumeSnapshot) { s.Annotations[AnnScheduled] = "2020-01-01T00:00:00Z" }, false},
	} {
		s := NewScheduled("ns", "class", []string{strings.Repeat("x", 253)}, thursday.Add(time.Millisecond).In(time.FixedZone("", 3600)))[0]
		c.edit(s)
		if at, ok := ScheduledAt(s); ok != c.want || ok && !at.Equal(thursday) {
			t.Errorf("%s: got %s, %t", name, at, ok)
		}
	}
}
