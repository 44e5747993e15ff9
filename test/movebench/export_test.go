//go:build movebench

package movebench

import (
	"os"
	"testing"
	"time"

	"local-path-provisioner/test/kit"
)

// Both write a plain tar to this machine's disk, and sync it. The pod that tar runs in is there already, and has GNU's.
func TestExportIsAsFastAsKubectlExecTar(t *testing.T) {
	for _, c := range []struct {
		name  string
		files int
		size  int64
	}{{"2 GiB in large files", 2, largeBytes}, {"200,000 files of 4 KiB", 200_000, 4 << 10}} {
		t.Run(c.name, func(t *testing.T) {
			e, work := kit.Exclusive(t).Install(), t.TempDir()
			fill(e, kit.DiskPath(kit.Node2, kit.DirOf(e.Provision("db", kit.Node2, kit.Sized("6Gi")))), c.files, 1000, c.size)
			e.StartPod("db", "db", kit.AsRoot, kit.MountHost("/usr", "/usr", ""), kit.MountHost("/usr/lib", "/lib", ""), kit.MountHost("/lib64", "/lib64", ""))
			timed := func(script string) time.Duration {
				start := time.Now()
				e.Run("sh", "-ec", script, "sh", work+"/db.tar", e.Namespace, kit.Binary(), e.Provisioner)
				took := time.Since(start)
				e.Must(os.Remove(work + "/db.tar"))
				return took
			}
			var ours, theirs time.Duration
			const rounds = 3
			for range rounds {
				ours += timed(`"$3" export db -n "$2" --file "$1" --provisioner-name "$4"`) / rounds
				theirs += timed(`kubectl exec -n "$2" db -- /usr/bin/tar --posix --sparse --xattrs -C /data -c . >"$1"; sync "$1"`) / rounds
			}
			if t.Logf("export: %.1f s, kubectl exec tar: %.1f s", ours.Seconds(), theirs.Seconds()); ours > theirs {
				t.Error("the target is to be at least as fast")
			}
		})
	}
}
