package volume

import (
	"testing"

	"local-path-provisioner/config"
)

func TestVolumeNeverTakesInAnotherBase(t *testing.T) {
	for dir, refused := range map[string]bool{"fast": true, "fast/ssd": true, "fast/ssd/x": false, "fastest": false} {
		if _, err := Join("/data", dir, []string{"/data", "/data/fast/ssd"}); (err != nil) != refused {
			t.Errorf("%s gives %v", dir, err)
		}
	}
}

func TestRemovalBase(t *testing.T) {
	claim := Claim{Namespace: "shop", Name: "db", UID: "1"}
	bases := config.Config{StorageClassConfigs: map[string]config.Storage{
		"":      {SharedFileSystemPath: "/nfs"},
		"other": {NodePathMap: []config.NodePaths{{Paths: []string{"/data", "/data/ssd"}}}},
	}}
	for name, c := range map[string]struct {
		volume Volume
		want   string
	}{
		"below its record":           {Volume{Base: "/old", Path: "/old/x"}, "/old"},
		"beside its record":          {Volume{Base: "/old", Path: "/older/x"}, ""},
		"its record":                 {Volume{Base: "/old", Path: "/old"}, ""},
		"a record of the root":       {Volume{Base: "/", Path: "/etc"}, ""},
		"below a base, not its own":  {Volume{Base: "/old", Path: "/data/x"}, ""},
		"below the deepest base":     {Volume{Path: "/data/ssd/x/y"}, "/data/ssd"},
		"a base":                     {Volume{Path: "/data/ssd"}, ""},
		"outside":                    {Volume{Path: "/etc/x", Claim: claim}, ""},
		"outside by the usual name":  {Volume{Path: "/old/pvc-1_shop_db", Claim: claim}, "/old"},
		"by another claim's name":    {Volume{Path: "/old/pvc-2_shop_db", Claim: claim}, ""},
		"by a longer name":           {Volume{Path: "/old/xpvc-1_shop_db", Claim: claim}, ""},
		"shared":                     {Volume{Path: "/nfs/x", Shared: true}, "/nfs"},
		"a node's disk with no node": {Volume{Path: "/data/x", Shared: true}, ""},
		"no path":                    {Volume{}, ""},
	} {
		if got, err := RemovalBase(c.volume, bases); got != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, c.want)
		}
	}
	if _, err := RemovalBase(Volume{Path: "/etc/x", Shared: true}, config.Config{}); err == nil {
		t.Error("no shared filesystem was taken for the root")
	}
}
