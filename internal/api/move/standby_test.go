package move

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/volume"
)

func copyOn(node string) volume.Volume {
	return volume.Volume{PV: "pv", Base: "/base", Path: "/base/dir", Epoch: 2, Node: volume.Node{Name: node, LabelKey: corev1.LabelHostname, LabelValue: node}}
}

func TestRequestForAFailover(t *testing.T) {
	for _, text := range []string{`{"failover":true}`, "failover: true\r\n", "{failover: yes, node: b, id: abc}"} {
		if r, err := ParseRequest(text); err != nil || !r.Failover {
			t.Errorf("%q gives %+v: %v", text, r, err)
		}
	}
	for _, option := range []string{
		"dataIsThere: true", "promote: true", "path: /a", "noEvict: true", "purgeSource: true", "verify: true", "bandwidth: 1", "snapshots: {pv: s}",
	} {
		if _, err := ParseRequest("failover: true\n" + option); err == nil || !strings.Contains(err.Error(), "no other option") {
			t.Errorf("%q: got %v", option, err)
		}
	}
	for _, text := range []string{"failover", "failover: false", "{node: b, toStandby: true}"} {
		if _, err := ParseRequest(text); err == nil {
			t.Errorf("%q is taken", text)
		}
	}
}

func TestEachCopyHasOneKeeperAfterASwitch(t *testing.T) {
	had := volume.Standby{ID: "first", Group: "group", Copy: copyOn("b"), Prepared: true}
	promote := Request{DataIsThere: true, Promote: true}
	for name, c := range map[string]struct {
		m       Move
		to      string
		retired *volume.Standby
		// standby is the node that the PV names for that, and old what becomes of the directory on a.
		standby, old string
	}{
		"a switch-over":              {m: Move{ToStandby: true}, to: "b", standby: "a"},
		"one that purges":            {m: Move{Request: Request{PurgeSource: true}, ToStandby: true}, to: "b", old: "wiped"},
		"a failover":                 {m: Move{Request: Request{Failover: true, DataIsThere: true}, ToStandby: true}, to: "b", old: "kept"},
		"a move to a third node":     {to: "c", standby: "b", old: "kept for a day"},
		"a promotion of the standby": {m: Move{Request: promote}, to: "b", old: "kept"},
		"one of another copy":        {m: Move{Request: promote}, to: "c", standby: "b", old: "kept"},
		"one that retires it":        {m: Move{Request: promote}, to: "c", retired: &had, old: "kept"},
	} {
		c.m.ID, c.m.Stopped = "move", time.Unix(1e9, 0).UTC()
		v := Volume{Source: copyOn("a"), Target: copyOn(c.to), RetiredStandby: c.retired}
		if v.Target.Epoch++; c.m.DataIsThere {
			v.Outranked = &v.Source
		}
		pv := v.Source.ToPV(volume.PVOptions{Type: volume.Local})
		pv.Annotations[volume.AnnStandbyCopy] = had.Encode()

		got, _ := volume.StandbyOf(c.m.Switched(v, volume.WithFence(pv, true)))
		if old := fateOf(c.m.Vacated(v, "ours")); got.Copy.Node.Name != c.standby || old != c.old {
			t.Errorf("%s: the standby is %+v, and the old directory is %q", name, got, old)
		}
		if c.standby == "a" && (got.ID == had.ID || got.Group != had.Group || !got.Prepared || got.Copy.Epoch != 2 || !got.Vacated.Equal(c.m.Stopped)) {
			t.Errorf("%s: the old directory is recorded as %+v", name, got)
		}
	}
}

func fateOf(standIn *corev1.PersistentVolume) string {
	if standIn == nil {
		return ""
	}
	switch v := volume.FromPV(standIn); {
	case !v.Archive:
		return "wiped"
	case v.ArchiveFor == KeepSourceFor:
		return "kept for a day"
	case v.ArchiveFor == 0:
		return "kept"
	}
	return "kept for another time"
}

func TestStandbyIsGivenUpAtItsVolumesEpoch(t *testing.T) {
	s := volume.Standby{ID: "first", Copy: copyOn("b")}
	s.Copy.Archive, s.Copy.ArchiveFor = true, time.Minute
	for want, pv := range map[string]*corev1.PersistentVolume{"wiped": Removal(s, 5, "ours"), "kept": Retirement(s, 5, "ours")} {
		if v := volume.FromPV(pv); fateOf(pv) != want || v.Epoch != 5 || v.Of != "pv" || !v.SamePlace(s.Copy) || pv.Name != s.RemovalPVName() {
			t.Errorf("to have it %s, there is %+v", want, v)
		}
	}
}
