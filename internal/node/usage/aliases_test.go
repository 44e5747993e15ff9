//go:build linux

package usage

import (
	"slices"
	"testing"

	tt "local-path-provisioner/internal/node/fstree/treetest"
)

func TestRespellSeesThroughSymlinksAndBindMounts(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		host := tt.New(t, "new/ns/", "link -> /new", "deep -> new/ns", "bound/", "disk/ns/db/")
		tt.Bind(t, host+"/new", host+"/bound")
		got := Respell(host, "/link/ns/db", []string{"/new/ns/db", "/bound/ns/db/x", "/deep/db", "/bound/ns", "/new/other", "/disk/ns/db", "/absent/ns/db"})
		if want := []string{"/link/ns/db", "/link/ns/db/x", "/link/ns/db", "/link/ns", "/link/other", "/disk/ns/db", "/absent/ns/db"}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
