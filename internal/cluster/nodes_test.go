package cluster_test

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"local-path-provisioner/internal/cluster"
	"local-path-provisioner/internal/clustertest"
	"local-path-provisioner/internal/record"
)

func TestLocate(t *testing.T) {
	const gone, doubt = "(gone)", "(doubt)"
	zoned := clustertest.Node("zoned", "zoned")
	zoned.Labels["zone"] = "z"
	cache := clustertest.Cache(t, []runtime.Object{clustertest.Node("a", "b"), clustertest.Node("b", "other"), zoned}...)
	host := func(name, value string) record.Node {
		return record.Node{Name: name, UID: "old", LabelKey: corev1.LabelHostname, LabelValue: value}
	}
	for name, c := range map[string]struct {
		was  record.Node
		want string
	}{
		"label differs from name":        {host("a", "b"), "a"},
		"no name recorded":               {host("", "b"), "a"},
		"rebuilt under a new name":       {host("old", "b"), "a"},
		"its name went to another node":  {host("b", "b"), "a"},
		"a node has the value as name":   {host("old", "a"), gone},
		"same name, but not the label":   {host("a", "lost"), doubt},
		"same object, label taken off":   {record.Node{Name: "a", UID: "uid-a", LabelKey: "disk", LabelValue: "1"}, "a"},
		"same object, moved out of zone": {record.Node{Name: "a", UID: "uid-a", LabelKey: "zone", LabelValue: "z"}, "a"},
		"name alone":                     {record.Node{Name: "b"}, "b"},
		"nothing to go by":               {record.Node{}, doubt},
	} {
		got := doubt
		if node, err := cache.Nodes.Locate(c.was); err == nil {
			got = node.Name
		} else if errors.Is(err, cluster.ErrNodeGone) {
			got = gone
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
