package cli

import (
	"fmt"
	"testing"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

func TestDisksCountEachFilesystemAndEachDirectoryOnce(t *testing.T) {
	at := func(claim, base, dir string) volume.Volume {
		return volume.Volume{Base: base, Path: base + "/" + dir, Bytes: 500, Claim: volume.Claim{Namespace: "shop", Name: claim}}
	}
	rows := disksOf("n1", []wire.BaseReport{
		{Path: "/a", Filesystem: "1", TotalBytes: 1000, FreeBytes: 100, Used: map[string]int64{"shared": 200}},
		{Path: "/b", Filesystem: "1", TotalBytes: 1000, FreeBytes: 100, Used: map[string]int64{"db": 300}},
		{Path: "/c", Filesystem: "2", TotalBytes: 50, FreeBytes: 50},
		{Path: "/broken", Error: "input/output error"},
	}, []volume.Volume{at("one", "/a", "shared"), at("two", "/a", "shared"), at("db", "/b", "db")}, nil)
	if len(rows) != 2 {
		t.Fatalf("there are %d rows", len(rows))
	}
	first := rows[0]
	got := fmt.Sprintln(first.Paths, first.UsedBytes, first.AllocatedBytes, first.VolumeBytes, first.OtherBytes, first.Volumes[0].Claim)
	if want := "[/a /b] 900 1500 500 400 db\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
