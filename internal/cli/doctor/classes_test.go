package doctor

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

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

func TestClassOfAProvisionerThatNobodyRunsIsSpotted(t *testing.T) {
	const helmName = "cluster.local/local-path-provisioner"
	controller := &appsv1.Deployment{}
	controller.Spec.Template.Spec.Containers = []corev1.Container{{Command: []string{"local-path-provisioner", "start", "--provisioner-name", helmName}}}
	class := func(name, provisioner string) *storagev1.StorageClass {
		return &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: provisioner}
	}
	var findings []Finding
	e := Exam{
		Client: fake.NewClientset(controller, class("ours", helmName), class("archive", "rancher.io/local-path"), class("cloud", "disk.example.com")),
		Report: func(f Finding) { findings = append(findings, f) },
	}
	e.Install.Provisioner = helmName
	if e.checkStrayClasses(t.Context()); len(findings) != 1 || findings[0].Check != "class archive" || !strings.Contains(findings[0].Fix, helmName) {
		t.Errorf("got %+v", findings)
	}
}
