//go:build linux

package usage

import (
	"context"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

const mib = 1 << 20

func write(t *testing.T, path string, bytes int) {
	t.Helper()
	tt.Must(t, os.WriteFile(path, make([]byte, bytes), 0o600))
}

func baseWith(path string, dirs ...string) wire.Base {
	b := wire.Base{Path: path}
	for _, dir := range dirs {
		b.Volumes = append(b.Volumes, wire.Volume{Dir: dir})
	}
	return b
}

func TestSurveyCountsRoomOnDiskOnceAndStaysInTheVolume(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		host := t.TempDir()
		tt.Disk(t, host, "32m")
		tt.Add(t, host, "base/ns/v/dir/", "base/ns/v/mnt/", "base/ns/v/link -> ../../../outside", "base/link -> ../outside", "outside/")
		write(t, host+"/base/ns/v/data", 4*mib)
		write(t, host+"/outside/data", 8*mib)
		write(t, host+"/base/ns/v/sparse", 0)
		tt.Must(t, os.Truncate(host+"/base/ns/v/sparse", 100*mib))
		tt.Must(t, os.Link(host+"/base/ns/v/data", host+"/base/ns/v/dir/again"))
		tt.Bind(t, host+"/outside", host+"/base/ns/v/mnt")

		wanted := baseWith("/base", "ns/v", "missing", "link", "../outside")
		wanted.Volumes[0].LimitID = "project-1073741824" // This filesystem has no quotas, so the walk stands in.
		got := Survey(t.Context(), host, []wire.Base{wanted}).Bases[0]
		if len(got.Used) != 1 || got.Used["ns/v"] != 4*mib || got.TotalBytes != 32*mib || got.FreeBytes != 20*mib {
			t.Errorf("got %+v", got)
		}
		// The volume, dir, link, data with its two names, and sparse.
		if got.Inodes["ns/v"] != 5 || got.FreeInodes == 0 || got.FreeInodes >= got.TotalInodes {
			t.Errorf("got %+v", got)
		}
	})
}

func TestSurveyReadsSymlinksAsTheNodeDoesAndReportsEachBaseByItself(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		host := tt.New(t, "opt/link -> /mnt/disk/real", "file")
		tt.Disk(t, host+"/mnt/disk", "8m")
		tt.Add(t, host, "mnt/disk/real/v/")
		got := Survey(t.Context(), host, []wire.Base{
			baseWith("/opt/link", "v"), baseWith("/mnt/disk/not/yet", "v"), baseWith("/file"), baseWith("/opt"),
		}).Bases
		linked, missing, file, other := got[0], got[1], got[2], got[3]
		if linked.Missing || linked.TotalBytes != 8*mib || len(linked.Used) != 1 {
			t.Errorf("through a symlink: %+v", linked)
		}
		if !missing.Missing || missing.TotalBytes != 8*mib || missing.Filesystem != linked.Filesystem {
			t.Errorf("missing: %+v", missing)
		}
		if file.Error == "" || other.Error != "" || other.Filesystem == linked.Filesystem {
			t.Errorf("a file: %+v; another disk: %+v", file, other)
		}
	})
}

func TestSurveyMeasuresAThousandVolumesUnlessItsTimeIsUp(t *testing.T) {
	host := t.TempDir()
	wanted := []wire.Base{{Path: "/base"}}
	for i := range 1000 {
		tt.Add(t, host, fmt.Sprintf("base/%d/", i))
		wanted[0].Volumes = append(wanted[0].Volumes, wire.Volume{Dir: fmt.Sprint(i)})
	}
	tt.LimitFiles(t, 64)
	if got := Survey(t.Context(), host, wanted).Bases[0]; len(got.Used) != 1000 {
		t.Errorf("measured %d volumes", len(got.Used))
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if got := Survey(ended, host, wanted).Bases[0]; len(got.Used) != 0 || got.TotalBytes == 0 {
		t.Errorf("with no time: %+v", got)
	}
}

func TestWalksYieldToWorkloads(t *testing.T) {
	inBackground(func() {
		// The system call answers 20 minus the nice value.
		if priority, err := unix.Getpriority(unix.PRIO_PROCESS, 0); priority != 1 || err != nil {
			t.Errorf("priority %d: %v", priority, err)
		}
	})
}

func TestScanFindsArchivesAndTheTopmostDirectoriesOfNoVolume(t *testing.T) {
	host := tt.New(t, "base/v/inner/", "base/ns/v/", "base/ns/lost/", "base/gone/a/b/", "base/.archive/old/data", "base/file",
		"base/link -> /etc", "base/lost+found/", "base/nested/v/", "base/nested/stray/", "alias -> /base", "base/by-alias/")
	write(t, host+"/base/gone/a/b/data", mib)
	report := Scan(t.Context(), host, []wire.Base{
		baseWith("/base", "v", "ns/v"), baseWith("/base/nested", "v"), baseWith("/alias", "by-alias"), baseWith("/missing"),
	})
	for i, want := range map[int][]string{0: {".archive/old true", "gone false", "ns/lost false"}, 1: {"stray false"}, 3: nil} {
		var got []string
		for _, found := range report.Bases[i].Found {
			got = append(got, fmt.Sprint(found.Dir, " ", found.Archive))
		}
		if !slices.Equal(got, want) || report.Bases[i].Error != "" {
			t.Fatalf("got %+v, want %q", report.Bases[i], want)
		}
	}
	if gone := report.Bases[0].Found[1]; gone.Bytes == 0 || time.Since(gone.Changed).Abs() > time.Hour {
		t.Errorf("got %+v", gone)
	}
}

func TestScanKnowsAVolumeByItsOtherNames(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		host := tt.New(t, "base/linked/", "base/ns/bound/", "base/.archive/in-use/", "base/lost/", "old -> /base", "mnt/")
		tt.Bind(t, host+"/base", host+"/mnt")
		elsewhere := baseWith("/", "old/linked", "mnt/ns/bound", "old/.archive/in-use")
		elsewhere.Only = []string{"."}
		report := Scan(t.Context(), host, []wire.Base{baseWith("/base"), elsewhere})
		if got := report.Bases[0].Found; len(got) != 1 || got[0].Dir != "lost" || len(report.Bases[1].Found) > 0 {
			t.Errorf("got %+v, want only lost", report)
		}
	})
}

func TestScanOfNamedDirectoriesReachesIntoOrphansButNotIntoVolumes(t *testing.T) {
	host := tt.New(t, "base/ns/v/inner/", "base/lost/a/", "base/lost/b/", "base/other/", "base/.archive/old/inner/", "base/link -> lost")
	wanted := baseWith("/base", "ns/v")
	wanted.Only = []string{"lost/a", "ns", "ns/v", "ns/v/inner", "link/b", "missing", ".archive"}
	if got := Scan(t.Context(), host, []wire.Base{wanted}).Bases[0].Found; len(got) != 1 || got[0].Dir != "lost/a" {
		t.Errorf("got %+v, want only lost/a", got)
	}
}
