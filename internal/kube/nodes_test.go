package kube_test

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestLocate(t *testing.T) {
	const gone, doubt = "(gone)", "(doubt)"
	zoned := kubetest.Node("zoned", "zoned")
	zoned.Labels["zone"] = "z"
	cache := kubetest.Cache(t, []runtime.Object{kubetest.Node("a", "b"), kubetest.Node("b", "other"), zoned}...)
	host := func(name, value string) volume.Node {
		return volume.Node{Name: name, UID: "old", LabelKey: corev1.LabelHostname, LabelValue: value}
	}
	for name, c := range map[string]struct {
		was  volume.Node
		want string
	}{
		"label differs from name":        {host("a", "b"), "a"},
		"no name recorded":               {host("", "b"), "a"},
		"rebuilt under a new name":       {host("old", "b"), "a"},
		"its name went to another node":  {host("b", "b"), "a"},
		"a node has the value as name":   {host("old", "a"), gone},
		"same name, but not the label":   {host("a", "lost"), doubt},
		"same object, label taken off":   {volume.Node{Name: "a", UID: "uid-a", LabelKey: "disk", LabelValue: "1"}, "a"},
		"same object, moved out of zone": {volume.Node{Name: "a", UID: "uid-a", LabelKey: "zone", LabelValue: "z"}, "a"},
		"name alone":                     {volume.Node{Name: "b"}, "b"},
		"nothing to go by":               {volume.Node{}, doubt},
	} {
		got := doubt
		if node, err := cache.Nodes.Locate(c.was); err == nil {
			got = node.Name
		} else if errors.Is(err, kube.ErrNodeGone) {
			got = gone
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
