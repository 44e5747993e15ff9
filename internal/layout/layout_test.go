package layout

import (
	"math/rand/v2"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/class"
	"local-path-provisioner/internal/nodework"
	"local-path-provisioner/internal/record"
)

func subject(text string) Subject {
	return Subject{PVName: "pvc-1", PVC: metav1.ObjectMeta{Namespace: "shop", Name: "db", Annotations: map[string]string{"x": text}}}
}

func TestDirectory(t *testing.T) {
	for pattern, want := range map[string]string{
		"":                                       "pvc-1_shop_db",
		"{{ .PVC.Namespace }}/{{ .PVC.Name }}/":  "shop/db",
		"/{{ .PVC.Namespace }}//{{ .PVC.Name }}": "shop/db",
		"{{ .PVC.Namespace }}_{{ .PVC.Name }}\n": "shop_db",
		`{{ or .PVC.Labels.team "none" }}/{{ .PVName }}`: "none/pvc-1",
	} {
		if got, err := subject("").Directory(pattern, false); got != want || err != nil {
			t.Errorf("%q gives %q, %v; want %q", pattern, got, err, want)
		}
	}
}

func TestRefusedPatternsNameTheCause(t *testing.T) {
	for pattern, want := range map[string]string{
		"{{ .PVC.Name }}":                      "another claim could get",
		"{{ .PVC.Namespace }}-{{ .PVC.Name }}": "another claim could get",
		"{{ .PVC.Labels.team }}/{{ .PVName }}": "the claim lacks",
		"{{ .PVC.Annotations.x }}/pvc-1":       "absolute path",
		"{{ .PVC.Nme }}":                       "Nme",
		"{{ .PVName":                           "unclosed action",
		"{{ range 2000000000 }}pvc-1{{ end }}": "more than 4096 bytes",
		"pvc-1" + strings.Repeat("x", 251):     "more than 255 bytes",
	} {
		if got, err := subject("").Directory(pattern, false); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %q, %v; want %q", pattern, got, err, want)
		}
	}
}

func TestNoTextOfAClaimLeavesItsPlace(t *testing.T) {
	pieces := []string{"..", ".", "/", "/", "a", "shop", "db", "_", "$(", "HOME)", "$", " ", "\n", "\x00", "\xff", ".archive", ".ARCHIVE", "pvc-1", "é"}
	patterns := []string{"{{ .PVC.Annotations.x }}", "{{ .PVC.Annotations.x }}/{{ .PVName }}", "{{ .PVName }}/{{ .PVC.Annotations.x }}", "shop/db{{ .PVC.Annotations.x }}"}
	named := regexp.MustCompile(`^shop[/_]db([/_]|$)`)
	random, accepted := rand.New(rand.NewPCG(1, 2)), 0
	for range 20000 {
		var text string
		for range random.IntN(7) {
			text += pieces[random.IntN(len(pieces))]
		}
		pattern, shareable := patterns[random.IntN(len(patterns))], random.IntN(2) == 0
		dir, err := subject(text).Directory(pattern, shareable)
		if err != nil {
			continue
		}
		accepted++
		full := path.Join("/base", dir)
		confined := full == "/base/"+dir && !strings.ContainsAny(dir, "\n\x00") && !strings.Contains(dir, "$(") &&
			!slices.Contains(strings.Split(strings.ToLower(dir), "/"), nodework.ArchiveDir)
		own := shareable || strings.Contains(dir, "pvc-1") || named.MatchString(dir)
		if !confined || !own {
			t.Fatalf("%q with %q gives %q", pattern, text, dir)
		}
	}
	if accepted < 2000 {
		t.Fatalf("only %d paths were accepted, which shows little", accepted)
	}
}

func TestVolumeNeverTakesInAnotherBase(t *testing.T) {
	for dir, refused := range map[string]bool{"fast": true, "fast/ssd": true, "fast/ssd/x": false, "fastest": false} {
		if _, err := Join("/data", dir, []string{"/data", "/data/fast/ssd"}); (err != nil) != refused {
			t.Errorf("%s gives %v", dir, err)
		}
	}
}

func TestOwnerIsRenderedAndChecked(t *testing.T) {
	c := class.Class{StorageClass: &storagev1.StorageClass{}, UserPattern: " {{ .PVC.Annotations.x }} ", PermPattern: "2770"}
	if got, err := subject("1000\n").Owner(c); err != nil || got != (Owner{User: "1000", Perm: "2770"}) {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := subject("1; reboot").Owner(c); err == nil {
		t.Error("a command passed for a user")
	}
	c.UserPattern = "{{ .PVC.Annotations.absent }}"
	if _, err := subject("").Owner(c); err == nil || !strings.Contains(err.Error(), "absent") {
		t.Errorf("a missing key gives %v", err)
	}
}

func TestRemovalBase(t *testing.T) {
	claim := record.Claim{Namespace: "shop", Name: "db", UID: "1"}
	bases := Bases{All: []string{"/data", "/data/ssd", "/nfs"}, Shared: "/nfs"}
	for name, c := range map[string]struct {
		volume record.Volume
		want   string
	}{
		"below its record":           {record.Volume{Base: "/old", Path: "/old/x"}, "/old"},
		"beside its record":          {record.Volume{Base: "/old", Path: "/older/x"}, ""},
		"its record":                 {record.Volume{Base: "/old", Path: "/old"}, ""},
		"a record of the root":       {record.Volume{Base: "/", Path: "/etc"}, ""},
		"below a base, not its own":  {record.Volume{Base: "/old", Path: "/data/x"}, ""},
		"below the deepest base":     {record.Volume{Path: "/data/ssd/x/y"}, "/data/ssd"},
		"a base":                     {record.Volume{Path: "/data/ssd"}, ""},
		"outside":                    {record.Volume{Path: "/etc/x", Claim: claim}, ""},
		"outside by the usual name":  {record.Volume{Path: "/old/pvc-1_shop_db", Claim: claim}, "/old"},
		"by another claim's name":    {record.Volume{Path: "/old/pvc-2_shop_db", Claim: claim}, ""},
		"by a longer name":           {record.Volume{Path: "/old/xpvc-1_shop_db", Claim: claim}, ""},
		"shared":                     {record.Volume{Path: "/nfs/x", Shared: true}, "/nfs"},
		"a node's disk with no node": {record.Volume{Path: "/data/x", Shared: true}, ""},
		"no path":                    {record.Volume{}, ""},
	} {
		if got, err := RemovalBase(c.volume, bases); got != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, c.want)
		}
	}
	if _, err := RemovalBase(record.Volume{Path: "/etc/x", Shared: true}, Bases{}); err == nil {
		t.Error("no shared filesystem was taken for the root")
	}
}
