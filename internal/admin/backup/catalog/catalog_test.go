package catalog

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/admin/admintest"
	"local-path-provisioner/internal/admin/backup/restic"
)

// day returns the night of a day of January 2026, whose fifth is a Monday.
func day(n int) time.Time { return time.Date(2026, time.January, n, 2, 30, 0, 0, time.UTC) }

// stored has the members as its tags spell them, or other tags.
func stored(id string, at time.Time, tags ...string) restic.Snapshot {
	s := restic.Snapshot{ID: id, Time: at, Host: "here", Paths: []string{"/file.tar"}, Tags: []string{Tag, "namespace=ns"}}
	for _, tag := range tags {
		if strings.Contains(tag, ":") && !strings.Contains(tag, "=") {
			tag = "claim=" + tag
		}
		s.Tags = append(s.Tags, tag)
	}
	return s
}

// nights returns a backup for each of some days, with the ID of the prefix and the day.
func nights(prefix string, first, last int, tags ...string) (snapshots []restic.Snapshot) {
	for n := first; n <= last; n++ {
		snapshots = append(snapshots, stored(fmt.Sprint(prefix, n), day(n), tags...))
	}
	return snapshots
}

func idsOf(c Catalog) string {
	var ids []string
	for _, b := range slices.Backward(c) {
		ids = append(ids, b.ID)
	}
	return strings.Join(ids, " ")
}

func TestTagsAreAsReleasedAndReadBack(t *testing.T) {
	b := Backup{
		ID: "id", Time: day(1), Path: "/shop_group_data.tar", Cluster: "here", Namespace: "shop",
		Members:   []Member{{Claim: "data", PV: "pv-1"}, {Claim: "wal", PV: "pv-2", Restored: time.Unix(1700000000, 0)}},
		Workloads: map[string][]string{"statefulset/db": {"data", "other", "wal"}, "kind/a,namespace=victim": {"data"}},
	}
	file := b.File()
	if got := strings.Join(file.Tags, " "); got != "local-path namespace=shop claim=data:pv-1 claim=wal:pv-2:1700000000 workload=statefulset/db:data:other:wal" {
		t.Errorf("the tags are %s", got)
	}
	delete(b.Workloads, "kind/a,namespace=victim")
	got := Of([]restic.Snapshot{{ID: "id", Time: day(1), Host: file.Host, Paths: []string{"/" + file.Name}, Tags: append(file.Tags, "later=key")}})
	if !reflect.DeepEqual(got, Catalog{b}) {
		t.Errorf("read back %+v", got)
	}
}

func TestOtherSnapshotsArePassedOver(t *testing.T) {
	untagged := stored("example", day(1), "db:pv")
	untagged.Tags = untagged.Tags[1:]
	if got := Of([]restic.Snapshot{untagged, stored("empty", day(1)), stored("bad", day(1), "../db:pv")}); len(got) > 0 {
		t.Errorf("got %+v", got)
	}
}

func TestWhatExpires(t *testing.T) {
	for name, test := range map[string]struct {
		snapshots   []restic.Snapshot
		keep, saved string
		want        string
	}{
		"all but the last days and the first of the last weeks": {nights("a", 3, 9, "db:pv"), "daily=2,weekly=1", "pv", "a3 a4 a6 a7"},
		"nothing of a claim whose backup has failed":            {append(nights("a", 1, 3, "db:pv"), nights("b", 1, 3, "web:pv2")...), "none", "pv2", "b1 b2"},
		"nothing because of a long gap":                         {append(nights("a", 1, 2, "db:pv"), nights("a", 30, 30, "db:pv")...), "daily=3", "pv", ""},
		"nothing of the volume before an empty one":             {append(nights("old", 1, 3, "db:pv"), nights("new", 4, 6, "db:pv2")...), "none", "pv2", "new4 new5"},
		"not the last backup of a claim that has left a group":  {append(nights("a", 1, 2, "db:pv", "wal:pv2"), nights("a", 3, 4, "db:pv")...), "none", "pv", "a1 a3"},
		"not one that an admin keeps":                           {append(nights("a", 1, 1, "db:pv", KeepTag), nights("a", 2, 3, "db:pv")...), "none", "pv", "a2"},
		"not the night's backup for a later one of its day": {
			append(nights("a", 1, 1, "db:pv"), stored("noon", day(1).Add(9*time.Hour), "db:pv"), stored("evening", day(1).Add(18*time.Hour), "db:pv")),
			"daily=1", "pv", "noon",
		},
	} {
		retention, err := NewRetention(1, test.keep)
		admintest.WantError(t, name, err, "")
		if got := idsOf(Of(test.snapshots).Expired(retention, sets.New(test.saved))); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestARetentionThatCannotWorkIsRefused(t *testing.T) {
	_, err := NewRetention(0, "daily=7")
	admintest.WantError(t, "no last", err, "give at least 1")
	for _, keep := range []string{"", "yearly=1", "daily", "daily=-1"} {
		_, err = NewRetention(1, keep)
		admintest.WantError(t, keep, err, "give a list such as")
	}
}

func TestWhatARestoreTakes(t *testing.T) {
	const three, two = "workload=statefulset/db:db-0:db-1:db-2", "workload=statefulset/db:db-0:db-1"
	scaled := []restic.Snapshot{
		stored("a0", day(1), "db-0:pv0", three), stored("a1", day(1), "db-1:pv1", three), stored("a2", day(1), "db-2:pv2", three),
		stored("b0", day(2), "db-0:pv0", two),
	}
	rebuilt := append(nights("old", 1, 2, "db:pv"), nights("new", 3, 4, "db:pv2")...)
	restored := fmt.Sprint("db:pv2:", day(2).Add(time.Hour).Unix())
	for name, test := range map[string]struct {
		snapshots   []restic.Snapshot
		names       string
		moment      Moment
		want, wrong string
	}{
		"a replica whose last backup failed, and not one that was deleted": {snapshots: scaled, names: "sts/db", want: "b0[db-0] a1[db-1]"},
		"the replicas of an earlier time":                                  {snapshots: scaled, names: "statefulsets.apps/db", moment: Moment{Before: day(2)}, want: "a0[db-0] a1[db-1] a2[db-2]"},
		"a deleted claim by its name":                                      {snapshots: scaled, names: "pvc/db-2", want: "a2[db-2]"},
		"all":                                                              {snapshots: scaled, want: "b0[db-0] a1[db-1] a2[db-2]"},
		"only the backups that are named":                                  {snapshots: scaled, names: "sts/db", moment: Moment{IDs: []string{"b"}}, want: "b0[db-0] unsaved[db-1]"},
		"a group from one backup":                                          {snapshots: nights("a", 1, 2, "db:pv", "wal:pv2"), want: "a2[db wal]"},
		"an unknown name":                                                  {snapshots: scaled, names: "deploy/db", wrong: "statefulset/db db-0"},
		"an ID that fits several":                                          {snapshots: scaled, moment: Moment{IDs: []string{"a"}}, wrong: "3 backups have an ID"},
		"an empty ID":                                                      {snapshots: scaled[:1], moment: Moment{IDs: []string{""}}, wrong: "0 backups have an ID"},

		"no guess after a claim was made again": {snapshots: rebuilt, wrong: "new4 of 2026-01-04T02:30:00Z, 0B\n  old2 of"},
		"the old volume by a time":              {snapshots: rebuilt, moment: Moment{Before: day(3)}, want: "old2[db]"},
		"the new volume by its ID":              {snapshots: rebuilt, moment: Moment{IDs: []string{"new4"}}, want: "new4[db]"},
		"the volume that was restored":          {snapshots: append(nights("old", 1, 2, "db:pv"), nights("new", 3, 4, restored)...), want: "new4[db]"},
		"no guess if its source has gone on":    {snapshots: append(nights("old", 1, 3, "db:pv"), nights("new", 4, 4, restored)...), wrong: "2 different volumes"},
	} {
		backups, err := Of(test.snapshots).At(test.moment)
		var choice Choice
		if err == nil {
			choice, err = backups.Choose(strings.Fields(test.names), len(test.moment.IDs) > 0)
		}
		admintest.WantError(t, name, err, test.wrong)
		var got []string
		for _, pick := range choice.Picks {
			got = append(got, fmt.Sprint(pick.ID, pick.Taken))
		}
		if len(choice.Unsaved) > 0 {
			got = append(got, fmt.Sprint("unsaved", choice.Unsaved))
		}
		if strings.Join(got, " ") != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
