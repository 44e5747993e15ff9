package storageclass

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/config"
)

type keys = map[string]string

func parseClass(parameters, annotations keys) (Class, error) {
	return Parse(&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "c", Annotations: annotations}, Parameters: parameters})
}

func TestValuesAsPeopleTypeThem(t *testing.T) {
	c, err := parseClass(keys{"enforceSize": " TRUE\n", "onDelete": "Archive", "archiveFor": "168h", "onNodeLoss": "recreate", "userPattern": "1"},
		keys{"userPattern": "2", "groupPattern": "3"})
	if err != nil || len(c.Warnings) > 0 {
		t.Fatal(err, c.Warnings)
	}
	if !c.EnforceSize || !c.RequireRoom || !c.Archive || c.ArchiveFor != 168*time.Hour || !c.RecreateOnNodeLoss || c.UserPattern != "1" || c.GroupPattern != "3" {
		t.Errorf("read as %+v", c)
	}
}

func TestNodeWithoutPathsIsNamedWithTheClass(t *testing.T) {
	c, _ := parseClass(nil, nil)
	_, err := c.BasesOn(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node3"}}, config.Storage{})
	if err == nil || !strings.Contains(err.Error(), "node3 has no paths in nodePathMap for class c;") {
		t.Errorf("got %v", err)
	}
}

func TestEveryBadValueIsNamed(t *testing.T) {
	for want, parameters := range map[string]keys{
		`requireBasePath is "yes"`:    {"requireBasePath": "yes"},
		`onDelete is "archiv"`:        {"onDelete": "archiv", "requireRoom": "?"},
		`archiveFor is "7d"`:          {"onDelete": "archive", "archiveFor": "7d"},
		`archiveFor is "0s"`:          {"onDelete": "archive", "archiveFor": "0s"},
		"needs onDelete: archive":     {"archiveFor": "1h"},
		"directory has no one size":   {"enforceSize": "true", "allowUnsafePathPattern": "true"},
		`onNodeLoss is "recreate-it"`: {"onNodeLoss": "recreate-it"},
	} {
		if _, err := parseClass(parameters, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v gives %v, want %q", parameters, err, want)
		}
	}
}

func TestParametersWithoutEffectWarn(t *testing.T) {
	for want, parameters := range map[string]keys{
		`did you mean "nodePath"`:       {"nodepath": "/x"},
		`did you mean "enforceSize"`:    {"enforceSise": "true"},
		"is an annotation of the class": {"defaultVolumeType": "local"},
		`"colour" is unknown`:           {"colour": "red"},
		`counts as "false"`:             {"allowUnsafePathPattern": "maybe"},
	} {
		if c, err := parseClass(parameters, nil); err != nil || len(c.Warnings) != 1 || !strings.Contains(c.Warnings[0], want) {
			t.Errorf("%v gives %q and %v, want %q", parameters, c.Warnings, err, want)
		}
	}
}
