//go:build quotavm && linux

package guest

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

func TestAWriteFailsAtTheLimitUntilItIsRaisedAndDeleteClearsIt(t *testing.T) {
	onEachFilesystem(t, func(t *testing.T, base string) {
		volume := create(t, base, "ns/v", 8*mib)
		tt.Add(t, volume.Path, "dir/")
		tt.Must(t, write(volume.Path+"/dir/a", 5))
		wantFull(t, write(volume.Path+"/b", 5))

		for _, volume.Bytes = range []int64{16 * mib, 12 * mib} { // The second is a late try.
			mustStep(t, quotaRights, wire.Limit, volume)
			wantLimit(t, base, volume.LimitID, 16*mib)
		}
		tt.Must(t, write(volume.Path+"/b", 5))
		wantFull(t, write(volume.Path+"/c", 10))

		script(t, "delete", volume)
		for range 2 {
			mustStep(t, quotaRights, wire.Unlimit, volume)
			wantLimit(t, base, volume.LimitID, 0)
		}
		tt.Want(t, base)
	})
}

func TestFiftyCreatesAtOnceGetDistinctLimits(t *testing.T) {
	onEachFilesystem(t, func(t *testing.T, base string) {
		ids := make([]string, 50)
		var helpers errgroup.Group
		for i := range ids {
			ownBase := fmt.Sprint(base, "/", i%2)
			tt.Add(t, ownBase, "./")
			helpers.Go(func() (err error) {
				request := wire.Request{Base: ownBase, Path: fmt.Sprint(ownBase, "/ns/", i), Bytes: int64(i+1) * mib}
				ids[i], err = step(t, quotaRights, wire.Limit, request)
				return err
			})
		}
		tt.Must(t, helpers.Wait())
		for i, id := range ids {
			wantLimit(t, base, id, int64(i+1)*mib)
		}
	})
}

func TestRepeatedAndOverlappingHelpersOfOneVolumeAgreeOnItsLimit(t *testing.T) {
	onEachFilesystem(t, func(t *testing.T, base string) {
		tt.Add(t, base, "v/")
		request := wire.Request{Base: base, Path: base + "/v", Bytes: 4*mib + 1}
		ids := make([]string, 4)
		var helpers errgroup.Group
		for i := range ids {
			helpers.Go(func() (err error) {
				ids[i], err = step(t, quotaRights, wire.Limit, request)
				return err
			})
		}
		tt.Must(t, helpers.Wait())
		tt.WantMode(t, request.Path, 0o777)
		tt.Must(t, write(request.Path+"/data", 1))
		again := mustStep(t, quotaRights, wire.Limit, request)
		for _, id := range ids {
			if id != again {
				t.Errorf("got %q and then %q", ids, again)
			}
		}
	})
}

func TestAFilesystemThatWouldNotEnforceIsRefusedWithItsFix(t *testing.T) {
	for disk, fix := range map[string]string{
		"xfs-off": "option prjquota", "ext4-off": "option prjquota", "ext4-plain": "tune2fs -O quota,project", "btrfs-off": "btrfs quota enable",
	} {
		t.Run(disk, func(t *testing.T) {
			base := newBase(t, disk)
			_, err := step(t, quotaRights, wire.Limit, wire.Request{Base: base, Path: base + "/ns/v", Bytes: mib})
			tt.WantError(t, err, fix)
			tt.Want(t, base)
		})
	}
}

func TestOtherRefusalsChangeNothing(t *testing.T) {
	onEachFilesystem(t, func(t *testing.T, base string) {
		first, second := create(t, base, "first", mib), create(t, base, "second", mib)
		tt.Add(t, base, "retained/data")
		for want, request := range map[string]wire.Request{
			"holds data":    {Base: base, Path: base + "/retained", Bytes: mib},
			"no such file":  {Base: base, Path: base + "/gone", Bytes: 2 * mib, LimitID: first.LimitID},
			"no longer has": {Base: base, Path: second.Path, Bytes: 2 * mib, LimitID: first.LimitID},
			"to 0 bytes":    {Base: base, Path: base + "/new"},
		} {
			_, err := step(t, quotaRights, wire.Limit, request)
			tt.WantError(t, err, want)
		}
		_, err := step(t, helperRights, wire.Limit, wire.Request{Base: base, Path: base + "/ns/new", Bytes: mib})
		tt.WantError(t, err, "CAP_SYS_ADMIN")
		wantLimit(t, base, first.LimitID, mib)
		tt.Want(t, base, "first/", "second/", "retained/data")
	})
}

func TestUnlimitLeavesALimitThatOtherFilesHave(t *testing.T) {
	onEachFilesystem(t, func(t *testing.T, base string) {
		owner := create(t, base, "v", mib)
		tt.Add(t, owner.Path, "data")
		// The teardown script kept the data; or this is a repeat, and the ID has gone to another volume.
		for _, path := range []string{owner.Path, base + "/deleted"} {
			out := mustStep(t, quotaRights, wire.Unlimit, wire.Request{Base: base, Path: path, LimitID: owner.LimitID})
			if !strings.HasPrefix(out, "kept ") {
				t.Errorf("printed %q", out)
			}
			wantLimit(t, base, owner.LimitID, mib)
		}
	})
}

func TestEveryWayOutClearsTheLimit(t *testing.T) {
	onEachFilesystem(t, func(t *testing.T, base string) {
		emptied, abandoned, archived := create(t, base, "emptied", mib), create(t, base, "ns/abandoned", mib), create(t, base, "v", mib)
		mustStep(t, quotaRights, wire.Unlimit, emptied)
		mustStep(t, quotaRights, wire.Rollback, wire.Request{Base: base, Path: abandoned.Path, Limited: true})

		tt.Add(t, archived.Path, "data")
		archived.Target = base + "/.archive/v"
		mustStep(t, helperRights, wire.Move, archived)
		found := report(t, wire.Scan, wire.Base{Path: base}).Found
		if len(found) != 1 || found[0].LimitID != archived.LimitID {
			t.Errorf("found %+v, want the archive with %s", found, archived.LimitID)
		}
		mustStep(t, quotaRights, wire.Remove, wire.Request{Base: base, Path: archived.Target, Limited: true})

		for _, volume := range []wire.Request{emptied, abandoned, archived} {
			wantLimit(t, base, volume.LimitID, 0)
		}
		tt.Want(t, base)
	})
}

func TestDeleteRemovesASubvolumeThatAWorkloadMade(t *testing.T) {
	base := newBase(t, "btrfs")
	volume := create(t, base, "v", 8*mib)
	tt.Must(t, write(create(t, volume.Path, "dir/nested", 8*mib).Path+"/data", 1))
	script(t, "delete", volume)
	mustStep(t, quotaRights, wire.Unlimit, volume)
	wantLimit(t, base, volume.LimitID, 0)
	tt.Want(t, base)
}

func TestSurveyDoesNotTrustAQuotaThatTheDiskCannotHonour(t *testing.T) {
	base := newBase(t, "xfs")
	volume := create(t, base, "v", 4096*mib)
	if got := report(t, wire.Survey, wire.Base{Path: base, Volumes: []wire.Volume{{Dir: "v", LimitID: volume.LimitID}}}); len(got.Used) > 0 {
		t.Errorf("got %v without a walk", got.Used)
	}
}

func TestACopyCountsAgainstTheLimit(t *testing.T) {
	onEachFilesystem(t, func(t *testing.T, base string) {
		source, volume := create(t, base, "source", 8*mib), create(t, base, "copy", 8*mib)
		tt.Add(t, source.Path, "dir/")
		tt.Must(t, write(source.Path+"/dir/a", 5))
		tt.Must(t, os.Link(source.Path+"/dir/a", source.Path+"/link"))
		volume.Source = "source"
		mustStep(t, helperRights, wire.Copy, volume)
		tt.Want(t, volume.Path, "dir/a", "link")
		if reflinks := !strings.Contains(base, "ext4"); sharesBlocks(t, volume.Path+"/link") != reflinks {
			t.Errorf("want the copy to share blocks with its source: %v", reflinks)
		}
		wantFull(t, write(volume.Path+"/dir/b", 5))
	})
}

func report(t *testing.T, verb wire.Verb, base wire.Base) wire.BaseReport {
	t.Helper()
	// No walk fits this budget, so a survey's figures are the quotas'.
	out := mustStep(t, helperRights, verb, wire.Request{Bases: []wire.Base{base}, Budget: 1})
	var all wire.Report
	tt.Must(t, json.Unmarshal([]byte(strings.TrimPrefix(out, wire.ReportPrefix)), &all))
	return all.Bases[0]
}

func TestSurveyReadsUsageFromQuotasWithoutSysAdmin(t *testing.T) {
	onEachFilesystem(t, func(t *testing.T, base string) {
		volume := create(t, base, "v", 32*mib)
		tt.Must(t, write(volume.Path+"/data", 10))
		unix.Sync()
		got := report(t, wire.Survey, wire.Base{Path: base, Volumes: []wire.Volume{{Dir: "v", LimitID: volume.LimitID}}})
		if used := got.Used["v"]; used < 10*mib || used > 10*mib*105/100 {
			t.Errorf("got %+v, want 10 MiB used", got)
		}
		if inside := report(t, wire.Survey, wire.Base{Path: volume.Path}); inside.Filesystem != got.Filesystem {
			t.Errorf("one filesystem is called %q and %q", got.Filesystem, inside.Filesystem)
		}
	})
}
