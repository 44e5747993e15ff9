//go:build linux

package quota

import (
	"strings"
	"testing"
	"testing/fstest"

	"local-path-provisioner/internal/node/fstree"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

func TestObstacleNamesAFilesystemWithoutLimits(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		root := t.TempDir()
		tt.Disk(t, root, "1m")
		dir, err := fstree.Open(root)
		tt.Must(t, err)
		defer dir.Close()
		if got := Obstacle(dir); !strings.Contains(got, "has no size limits") {
			t.Errorf("on tmpfs: %q", got)
		}
	})
}

func TestQgroupObstacleSaysOnlyWhatSysfsShows(t *testing.T) {
	for name, c := range map[string]struct {
		sysfs fstest.MapFS
		want  string
	}{
		"an old kernel": {fstest.MapFS{"label": {}}, ""},
		"off":           {fstest.MapFS{"generation": {}}, errQgroupsOff.Error()},
		"on":            {fstest.MapFS{"generation": {}, "qgroups/inconsistent": {Data: []byte("0\n")}}, ""},
		"inconsistent":  {fstest.MapFS{"generation": {}, "qgroups/inconsistent": {Data: []byte("1\n")}}, errQgroupsInconsistent.Error()},
	} {
		if got := qgroupObstacle(c.sysfs); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
