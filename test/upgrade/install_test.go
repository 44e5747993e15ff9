//go:build upgrade

package upgrade

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/test/kit"
)

const (
	manifest = "deploy/local-path-storage.yaml"
	chart    = "deploy/chart/local-path-provisioner"
)

// scripts holds a setup and a teardown by those names. With none, an install has the ones that it ships.
type scripts map[string]string

// installManifest applies the released manifest.
func installManifest(e *kit.Env, custom scripts) {
	e.T.Helper()
	options := []kit.Option{kit.Edit(func(d *appsv1.Deployment) { d.Spec.Template.Spec.Containers[0].Image = release.Image() })}
	for name, text := range custom {
		options = append(options, kit.WithConfig(name, text))
	}
	applyManifest(e, release.Tree, options...)
}

func upgradeManifest(e *kit.Env) {
	e.T.Helper()
	applyManifest(e, kit.Path())
}

func upgradeManifestImage(e *kit.Env) {
	e.T.Helper()
	e.Kubectl("--namespace", e.System, "set", "image", "deployment/"+e.Deployment, "*="+kit.Image())
}

func applyManifest(e *kit.Env, tree string, options ...kit.Option) {
	e.T.Helper()
	file, err := filepath.Rel(kit.Path(), filepath.Join(tree, manifest))
	e.Must(err)
	e.Apply(e.Manifest(file, append(options, kit.WithEnv("ALLOW_QUOTAS", "true"))...)...)
}

// installChart installs the released chart, or gives its install other scripts.
func installChart(e *kit.Env, custom scripts) {
	e.T.Helper()
	e.Deployment = e.Name + "-local-path-provisioner"
	e.Provisioner = "cluster.local/" + e.Deployment
	values := map[string]any{
		"image":        map[string]string{"tag": release.Tag()},
		"storageClass": map[string]string{"name": e.Class},
		"nodePathMap":  []any{map[string]any{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": []string{e.Base}}},
		"nodeSelector": map[string]string{corev1.LabelHostname: kit.Node1},
		"allowQuotas":  true,
	}
	if custom != nil {
		values["configmap"] = custom
	}
	file := filepath.Join(e.T.TempDir(), "values.json")
	e.Must(os.WriteFile(file, []byte(kit.JSON(values)), 0o644))
	helmUpgrade(e, release.Tree, "--install", "--create-namespace", "--reset-values", "--values", file)
}

func upgradeChart(e *kit.Env) {
	e.T.Helper()
	helmUpgrade(e, kit.Path(), "--reset-then-reuse-values", "--set", newImageValue())
}

func upgradeChartImage(e *kit.Env) {
	e.T.Helper()
	helmUpgrade(e, release.Tree, "--reuse-values", "--set", newImageValue())
}

func newImageValue() string {
	_, tag, _ := strings.Cut(kit.Image(), ":")
	return "image.tag=" + tag
}

func helmUpgrade(e *kit.Env, tree string, args ...string) {
	e.T.Helper()
	e.Run("helm", slices.Concat([]string{"upgrade", e.Name, filepath.Join(tree, chart), "--namespace", e.System}, args)...)
}

// awaitLeader awaits a controller of this image that does the work, and the end of every other.
func awaitLeader(e *kit.Env, image string) {
	e.T.Helper()
	e.AwaitController()
	e.Await("a single controller, of image "+image, func() error {
		pods, err := e.Client.CoreV1().Pods(e.System).List(e.Ctx, metav1.ListOptions{LabelSelector: "!" + kit.ActionLabel})
		if err != nil {
			return err
		}
		var images []string
		for _, pod := range pods.Items {
			images = append(images, pod.Spec.Containers[0].Image)
		}
		return kit.Expect(slices.Equal(images, []string{image}), "the controllers have the images %q", images)
	})
	e.Await("the controller to lead", func() error {
		return kit.Expect(e.Metrics().Sum("local_path_leader") == 1, "it stands by")
	})
}
