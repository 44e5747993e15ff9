package move

import (
	"testing"
	"time"

	"local-path-provisioner/internal/api/volume"
)

func TestWhatBecomesOfTheCopyThatAVolumeHasLeft(t *testing.T) {
	at := func(base string) volume.Volume {
		v := volume.Volume{PV: "pv", Base: base, Path: base + "/v"}
		// The volume's own way of being deleted has no say.
		v.Archive, v.ArchiveFor = true, time.Minute
		return v
	}
	type fate struct {
		path       string
		archive    bool
		archiveFor time.Duration
	}
	for name, c := range map[string]struct {
		request   Request
		outranked *volume.Volume
		want      fate
	}{
		"a move":                     {want: fate{"/old/v", true, KeepSourceFor}},
		"a move that purges":         {request: Request{PurgeSource: true}, want: fate{path: "/old/v"}},
		"a carried disk":             {request: Request{DataIsThere: true, PurgeSource: true}},
		"a promotion, never to wipe": {Request{DataIsThere: true, PurgeSource: true}, new(at("/other")), fate{path: "/other/v", archive: true}},
	} {
		var got fate
		if pv := (Move{Request: c.request}).Vacated(Volume{Source: at("/old"), Target: at("/new"), Outranked: c.outranked}, "ours"); pv != nil {
			old := volume.FromPV(pv)
			got = fate{old.Path, old.Archive, old.ArchiveFor}
		}
		if got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
