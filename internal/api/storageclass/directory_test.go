package storageclass

import (
	"math/rand/v2"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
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

func TestUnsafePatternIsResolvedBelowTheBase(t *testing.T) {
	const refused = ""
	for _, c := range []struct{ pattern, annotation, want string }{
		{"{{ .PVC.Annotations.x }}", "/media/films", "media/films"},
		{"tmp/../{{ .PVC.Name }}", "", "db"},
		{"{{ .PVC.Namespace }}/a/../{{ .PVC.Annotations.x }}", "b..c", "shop/b..c"},
		{"{{ .PVC.Annotations.x }}", "/", refused},
		{"tmp/../../{{ .PVC.Name }}", "", refused},
		{"/../{{ .PVC.Name }}", "", refused},
		{"{{ .PVC.Name }}/..", "", refused},
		{"tmp/../.archive/{{ .PVC.Name }}", "", refused},
		{"a/b/{{ .PVC.Annotations.x }}/c", "..", refused},
		{"a/b/.{{ .PVC.Annotations.x }}/c", ".", refused},
		{"a/b/{{ .PVC.Annotations.x }}../c", "", refused},
		{"a/b{{ .PVC.Annotations.x }}../c", "/", refused},
		{"a/b/..{{ .PVC.Annotations.x }}c", "/", refused},
		{"a/{{ .PVC.Annotations }}", "/../b/", refused},
		{"{{ .PVName }}/../apps/{{ .PVC.Annotations.x }}", "", refused},
	} {
		got, err := subject(c.annotation).Directory(c.pattern, true)
		if got != c.want || (err != nil) != (c.want == refused) {
			t.Errorf("%q with %q gives %q, %v; want %q", c.pattern, c.annotation, got, err, c.want)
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
			!slices.Contains(strings.Split(strings.ToLower(dir), "/"), wire.ArchiveDir)
		own := shareable || strings.Contains(dir, "pvc-1") || named.MatchString(dir)
		if !confined || !own {
			t.Fatalf("%q with %q gives %q", pattern, text, dir)
		}
	}
	if accepted < 2000 {
		t.Fatalf("only %d paths were accepted, which shows little", accepted)
	}
}

func TestOwnerIsRenderedAndChecked(t *testing.T) {
	c := Class{StorageClass: &storagev1.StorageClass{}, UserPattern: " {{ .PVC.Annotations.x }} ", PermPattern: "2770"}
	if got, err := subject("1000\n").Owner(c); err != nil || got != (volume.Owner{User: "1000", Perm: "2770"}) {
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
