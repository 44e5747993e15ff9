//go:build linux

package fstree_test

import (
	"strings"
	"testing"

	"local-path-provisioner/internal/node/fstree"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

func TestOnlyAMountOfTheDirectoryOrOfSomethingInItCountsAsAUse(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		root := tt.New(t, "base/a b/sub/", "base/a b2/", "pod/")
		tt.Disk(t, root+"/base/dataset", "1m")
		for _, c := range []struct {
			volume, mounted string
			used            bool
		}{
			{"a b", "a b", true}, {"a b", "a b/sub", true}, {"dataset", "dataset", true},
			{"a b", "", false}, {"a b", "a b2", false}, {"dataset", "a b", false},
		} {
			t.Run(c.volume+","+c.mounted, func(t *testing.T) {
				dir, err := fstree.Open(root + "/base/" + c.volume)
				tt.Must(t, err)
				defer dir.Close()
				tt.Bind(t, root+"/base/"+c.mounted, root+"/pod")
				if user, err := dir.MountedBy("/proc"); err != nil || strings.Contains(user, "/pod") != c.used || !c.used && user != "" {
					t.Errorf("got %q: %v", user, err)
				}
			})
		}
	})
}
