package restoring

import (
	"errors"
	"strings"
	"testing"
	"time"

	"local-path-provisioner/internal/admin/orphans"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/copies"
)

func TestChooseAllSaysWhyItPassesOver(t *testing.T) {
	for want, change := range map[string]func(*orphans.Orphan){
		"held":                        func(o *orphans.Orphan) { o.Held = errors.New("held") },
		"an unfinished copy":          func(o *orphans.Orphan) { o.UnfinishedCopy = true },
		"its claim has another copy":  func(o *orphans.Orphan) { o.Rank = copies.Spare },
		"may have a newer copy":       func(o *orphans.Orphan) { o.Role = wire.Retired },
		"with --claim":                func(o *orphans.Orphan) { o.Claim = "" },
		"/base/good on n1 is a newer": func(o *orphans.Orphan) { o.Epoch = 1 },
	} {
		chosen, passed := ChooseAll([]orphans.Orphan{changed(withMetadata("bad", 3), change), withMetadata("good", 2)}, "")
		if len(chosen) != 1 || chosen[0].Path != "/base/good" || len(passed) != 1 || !strings.Contains(passed[0].Why, want) {
			t.Errorf("%s: chose %v, and passed over %v", want, chosen, passed)
		}
	}
}

func TestChooseAllIgnoresArchivesAndOtherNamespaces(t *testing.T) {
	if chosen, passed := ChooseAll([]orphans.Orphan{bare(archiveDir), bare(oldPV + "_shop_db")}, "ns"); len(chosen)+len(passed) > 0 {
		t.Errorf("chose %v, and passed over %v", chosen, passed)
	}
}

func TestCopiesOfAreWholeAndTheClaimsOwnWithTheLatestFirst(t *testing.T) {
	got := CopiesOf(volume.Claim{Namespace: "ns", Name: "db"}, []orphans.Orphan{
		withMetadata("older", 0),
		changed(withMetadata("later", 0), func(o *orphans.Orphan) { o.Changed = time.Unix(1, 0) }),
		changed(withMetadata("partial", 0), func(o *orphans.Orphan) { o.Found.Metadata.UnfinishedCopy = true }),
		changed(withMetadata("in-use", 0), func(o *orphans.Orphan) { o.Rank = copies.Same }),
		bare(oldPV + "_shop_db"), bare(oldPV + "_ns_logs"),
	})
	if len(got) != 2 || got[0].Path != "/base/later" || got[1].Path != "/base/older" {
		t.Errorf("got %v", got)
	}
}

func TestLatest(t *testing.T) {
	archive, retired := bare(archiveDir), bare(wire.ArchiveDir+"/"+volume.RetiredPVName(oldPV, "abcde")+"_ns_db")
	larger := changed(bare(wire.ArchiveDir+"/other"), func(o *orphans.Orphan) { o.Bytes++ })
	for _, test := range []struct {
		all   []orphans.Orphan
		want  orphans.Orphan
		doubt string
	}{
		{[]orphans.Orphan{larger, archive}, larger, ""},
		{[]orphans.Orphan{retired, archive}, archive, ""},
		{[]orphans.Orphan{archive, larger}, archive, "an older archive holds more than the latest"},
		{[]orphans.Orphan{bare(oldDir), archive}, bare(oldDir), "the latest copy is no archive"},
		{[]orphans.Orphan{retired}, retired, "the latest copy was left by a move, and lacks what was written after that"},
	} {
		if got, doubt := Latest(test.all); got.Path != test.want.Path || doubt != test.doubt {
			t.Errorf("of %v: got %s, with the doubt %q", test.all, got, doubt)
		}
	}
}
