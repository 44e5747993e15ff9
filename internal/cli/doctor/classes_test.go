package doctor

import (
	"strings"
	"testing"

	storagev1 "k8s.io/api/storage/v1"

	"local-path-provisioner/config"
)

func check(parameters map[string]string) (c soundClass, last Finding) {
	e := Exam{Report: func(f Finding) { last = f }}
	cfg := config.Config{NodePathMap: []config.NodePaths{{Node: config.DefaultNode, Paths: []string{"/base"}}}}
	c, _ = e.checkClass(&storagev1.StorageClass{Parameters: parameters}, cfg)
	return c, last
}

func TestABrokenClassFailsWithAFix(t *testing.T) {
	for parameter, value := range map[string]string{"onDelete": "shred", "nodePath": "/other", "enforceSize": "true"} {
		if _, f := check(map[string]string{parameter: value}); f.Status != Failed || !strings.Contains(f.Detail, parameter) || f.Fix == "" {
			t.Errorf("%s: %+v", parameter, f)
		}
	}
}

func TestNoVolumeIsTriedWhereRemovingItCouldTakeData(t *testing.T) {
	for _, c := range []struct {
		parameters map[string]string
		tried      bool
	}{
		{nil, true},
		{map[string]string{"pathPattern": "{{ .PVC.Namespace }}/{{ .PVC.Name }}", "nodePath": "/base/"}, true},
		{map[string]string{"pathPattern": "{{ .PVName }}", "allowUnsafePathPattern": "true"}, false},
		{map[string]string{"pathPattern": "{{ .PVC.Labels.team }}/{{ .PVName }}"}, false},
	} {
		class, f := check(c.parameters)
		if reason := class.whyNoTrial("system"); f.Status != OK || (reason == "") != c.tried {
			t.Errorf("%v: %+v, reason %q", c.parameters, f, reason)
		}
	}
}
