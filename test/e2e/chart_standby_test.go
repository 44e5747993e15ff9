//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/config"
	"local-path-provisioner/test/kit"
)

// standbyInstall is what a rendered install with standbys is checked for.
type standbyInstall struct {
	controller appsv1.Deployment
	// permissions has one entry for each kind of role, verb and resource.
	permissions sets.Set[string]
}

func readStandbyInstall(e *kit.Env, manifest string) standbyInstall {
	e.T.Helper()
	documents, _, err := config.File{Data: manifest}.Documents()
	e.Must(err)
	in := standbyInstall{permissions: sets.New[string]()}
	for _, document := range documents {
		var role rbacv1.ClusterRole
		e.Must(json.Unmarshal(document, &role))
		if role.Kind == "Deployment" {
			e.Must(json.Unmarshal(document, &in.controller))
		}
		for _, rule := range role.Rules {
			in.permissions.Insert(spellOut(role.Kind, rule)...)
		}
	}
	return in
}

func spellOut(kind string, rule rbacv1.PolicyRule) (permissions []string) {
	for _, group := range rule.APIGroups {
		for _, resource := range rule.Resources {
			for _, verb := range rule.Verbs {
				permissions = append(permissions, fmt.Sprintf("%s: %s %s.%s %v", kind, verb, resource, group, rule.ResourceNames))
			}
		}
	}
	return permissions
}

func chartWithStandby(e *kit.Env, args ...string) standbyInstall {
	e.T.Helper()
	return readStandbyInstall(e, helmRelease(e, "template", append(args, "--set=standby=true", chartDir)...))
}

func componentWithStandby(e *kit.Env) standbyInstall {
	e.T.Helper()
	dir := e.T.TempDir()
	e.Must(os.CopyFS(filepath.Join(dir, "deploy"), os.DirFS(kit.Path("deploy"))))
	e.Must(os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte("resources: [deploy]\ncomponents: [deploy/standby]\n"), 0o644))
	return readStandbyInstall(e, e.Run("kubectl", "kustomize", dir))
}

func (in standbyInstall) keepsReplicasApart() bool {
	pod := in.controller.Spec.Template
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.PodAntiAffinity == nil {
		return false
	}
	return slices.ContainsFunc(pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, func(term corev1.PodAffinityTerm) bool {
		selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
		return err == nil && term.TopologyKey == corev1.LabelHostname && selector.Matches(labels.Set(pod.Labels))
	})
}

func TestStandbyKeepsTheControllersReplicasApart(t *testing.T) {
	e := kit.Parallel(t)
	const ownTerm = `--set-json=affinity={"podAntiAffinity":{"requiredDuringSchedulingIgnoredDuringExecution":` +
		`[{"topologyKey":"rack","labelSelector":{"matchLabels":{"app":"other"}}}]}}`
	for name, test := range map[string]struct {
		standbyInstall
		replicas int32
	}{
		"the chart":                            {chartWithStandby(e), 2},
		"the chart with three replicas":        {chartWithStandby(e, "--set=replicaCount=3"), 3},
		"the chart with a user's own affinity": {chartWithStandby(e, ownTerm), 2},
		"the component":                        {componentWithStandby(e), 2},
	} {
		spec := test.controller.Spec
		on := slices.Contains(spec.Template.Spec.Containers[0].Env, corev1.EnvVar{Name: "STANDBY", Value: "true"})
		if !on || *spec.Replicas != test.replicas || !test.keepsReplicasApart() {
			t.Errorf("%s: want %d replicas on different nodes, with standbys on, and got %s", name, test.replicas, kit.JSON(spec))
		}
	}
}

func TestChartAndComponentGrantTheSameForStandbys(t *testing.T) {
	e := kit.Parallel(t)
	chart, component := chartWithStandby(e).permissions, componentWithStandby(e).permissions
	if chart.Len() == 0 || !chart.Equal(component) {
		t.Errorf("only the chart grants %q, and only the component %q", sets.List(chart.Difference(component)), sets.List(component.Difference(chart)))
	}
}
