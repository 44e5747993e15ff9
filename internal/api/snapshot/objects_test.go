package snapshot

import (
	"slices"
	"strings"
	"testing"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

const store = "/base/" + wire.SnapshotStore

func TestHandles(t *testing.T) {
	for handle, want := range map[string]Stored{
		"n1:" + store + "/id":      {ID: "id", Node: volume.Node{Name: "n1"}, Base: "/base"},
		"n1:/a:b c" + store + "/i": {ID: "i", Node: volume.Node{Name: "n1"}, Base: "/a:b c/base"},
		"/a:b" + store + "/id":     {ID: "id", Shared: true, Base: "/a:b/base"},
	} {
		if got, err := ParseHandle(handle); err != nil || got != want || got.Handle() != handle {
			t.Errorf("%q gives %+v, %v", handle, got, err)
		}
	}
	for _, handle := range []string{
		"", "n1", "n1:", "snap-0123", ":" + store + "/id", "n1:base/" + wire.SnapshotStore + "/id", "n1:/base/pvc-1_ns_db", "n1:/base/other/id",
		"n1:" + store, "n1:" + store + "/", "n1:" + store + "/.", "n1:" + store + "/..", "n1:" + store + "/id/", "n1:" + store + "/id/tree",
		"n1:/etc/.." + store + "/id", "n1:/" + wire.SnapshotStore + "/id",
	} {
		if got, err := ParseHandle(handle); !failsWith(err, "is not NODE:BASE/") {
			t.Errorf("%q gives %+v, %v", handle, got, err)
		}
	}
}

func TestAHandleOutranksTheAnnotation(t *testing.T) {
	noted := Stored{ID: "a", Node: volume.Node{Name: "n1", UID: "uid"}, Base: "/base", PV: "pvc-1"}
	other := Stored{ID: "b", Node: volume.Node{Name: "n2"}, Base: "/base"}
	for name, c := range map[string]struct {
		annotation, handle string
		want               Stored
		wrong              string
	}{
		"neither":               {wrong: ErrNotPlaced.Error()},
		"only the annotation":   {annotation: noted.Encode(), want: noted},
		"both of one place":     {annotation: noted.Encode(), handle: noted.Handle(), want: noted},
		"a copied annotation":   {annotation: noted.Encode(), handle: other.Handle(), want: other},
		"a broken annotation":   {annotation: "{", handle: other.Handle(), want: other},
		"an empty annotation":   {annotation: "{}", wrong: "is not NODE"},
		"an ID that leads away": {annotation: `{"id":"../db","node":{"name":"n1"},"base":"/base"}`, wrong: "is not NODE"},
	} {
		content := &snapshotv1.VolumeSnapshotContent{}
		content.Annotations, content.Spec.Source.SnapshotHandle = map[string]string{AnnStored: c.annotation}, &c.handle
		if got, err := StoredOf(content); !failsWith(err, c.wrong) || err == nil && got != c.want {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestLongClaimsGetValidNamesOfTheirOwn(t *testing.T) {
	names := sets.New[string]()
	for length := 220; length <= 251; length++ {
		for _, claim := range []string{strings.Repeat("x", length) + "-a", strings.Repeat("x", length) + "-b", strings.Repeat("x", length-20) + strings.Repeat(".y", 11)} {
			name := ObjectName("before", claim)
			if problems := validation.IsDNS1123Subdomain(name); len(problems) > 0 || names.Has(name) {
				t.Errorf("%s is given twice, or: %v", name, problems)
			}
			names.Insert(name)
		}
	}
}

func TestEachOfAGroupNamesAll(t *testing.T) {
	for i, s := range NewGroup("ns", "before", "class", []string{"wal", "data"}) {
		if got := Together(s); !slices.Equal(got, []string{"before-data", "before-wal"}) || NameOf(s) != "before" || SourceClaim(s) != []string{"ns/wal", "ns/data"}[i] {
			t.Errorf("%s, of %s, is together with %v", s.Name, SourceClaim(s), got)
		}
	}
	s := NewGroup("ns", "b", "class", []string{"c"})[0]
	s.Annotations[AnnTogether] = " z,\r\n a  z,"
	if got := Together(s); !slices.Equal(got, []string{"a", "b-c", "z"}) {
		t.Errorf("a list from YAML gives %v", got)
	}
}

func TestRecoveredObjectsNameEachOtherAndDeleteOnlyIfThatIsRecorded(t *testing.T) {
	at := Stored{ID: "id", Node: volume.Node{Name: "n1"}, Base: "/base"}
	for recorded, want := range map[string]snapshotv1.DeletionPolicy{"Delete": "Delete", "Retain": "Retain", "": "Retain", "delete": "Retain"} {
		m := wire.SnapshotMetadata{ID: "id", Name: "before", DeletionPolicy: recorded, Volume: wire.Metadata{Claim: wire.ClaimMetadata{Namespace: "ns"}}}
		s, content := Recovered(m, at, "driver")
		if !Bound(s, content) || Key(s) != "ns/before" || HandleOf(content) != at.Handle() || content.Spec.DeletionPolicy != want {
			t.Errorf("%q gives %+v and %+v", recorded, s, content)
		}
	}
}

func TestFoundIn(t *testing.T) {
	for wrong, base := range map[string]wire.BaseReport{
		"":                     {Snapshots: []wire.FoundSnapshot{{}}},
		"there is no snapshot": {},
		`used: "torn\n"`:       {Snapshots: []wire.FoundSnapshot{{Damage: "torn\n"}}},
		"cannot look":          {Error: "I/O error"},
	} {
		if _, err := FoundIn(wire.Report{Bases: []wire.BaseReport{base}}, Stored{ID: "id", Base: "/base"}); !failsWith(err, wrong) {
			t.Errorf("got %v, want %q", err, wrong)
		}
	}
}
