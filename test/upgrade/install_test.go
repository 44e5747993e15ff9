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

const chart = "deploy/chart/local-path-provisioner"

// scripts holds a setup and a teardown by those names. With none, an install has the ones that it ships.
type scripts map[string]string

// settings says what a user has installed.
type settings struct {
	commit          string
	moves, resident bool
	// snapshots has an upgrade of the manifest or of the chart switch those on, and moves for their rollbacks.
	snapshots bool
}

func (s settings) release() kit.Release { return releases[s.commit] }

// route is one way to install a release and to upgrade it.
type route struct {
	name    string
	install func(*kit.Env, settings, scripts)
	upgrade func(*kit.Env, settings)
}

// An upgrade of the image alone keeps the release's permissions, scripts and helper template.
var (
	manifestToImage    = route{"manifest to image", installManifest, upgradeManifestImage}
	manifestToManifest = route{"manifest to manifest", installManifest, upgradeManifest}
	chartToImage       = route{"chart to image", installChart, upgradeChartImage}
	chartToChart       = route{"chart to chart", installChart, upgradeChart}
)

// installManifest applies the released manifest.
func installManifest(e *kit.Env, s settings, custom scripts) {
	e.T.Helper()
	options := []kit.Option{kit.Edit(func(d *appsv1.Deployment) { d.Spec.Template.Spec.Containers[0].Image = s.release().Image() })}
	for name, text := range custom {
		options = append(options, kit.WithConfig(name, text))
	}
	s.snapshots = false
	applyManifest(e, s.release().Tree, s, options...)
}

func upgradeManifest(e *kit.Env, s settings) {
	e.T.Helper()
	applyManifest(e, kit.Path(), s)
}

func upgradeManifestImage(e *kit.Env, _ settings) {
	e.T.Helper()
	e.Kubectl("--namespace", e.System, "set", "image", "deployment/"+e.Deployment, "*="+kit.Image())
}

func applyManifest(e *kit.Env, tree string, s settings, options ...kit.Option) {
	e.T.Helper()
	file := filepath.Join(tree, "deploy", "local-path-storage.yaml")
	if s.snapshots {
		file = manifestWith(e, tree, "deploy/move, deploy/snapshots")
	} else if s.moves {
		file = manifestWith(e, tree, "deploy/move")
	}
	if s.resident {
		options = append(options, kit.WithResident())
	}
	file, err := filepath.Rel(kit.Path(), file)
	e.Must(err)
	e.Apply(e.Manifest(file, append(options, kit.WithEnv("ALLOW_QUOTAS", "true"))...)...)
}

// manifestWith returns a file that holds a tree's manifest, with some of its components.
func manifestWith(e *kit.Env, tree, components string) string {
	e.T.Helper()
	dir := e.T.TempDir()
	e.Must(os.CopyFS(filepath.Join(dir, "deploy"), os.DirFS(filepath.Join(tree, "deploy"))))
	e.Must(os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte("resources: [deploy]\ncomponents: ["+components+"]\n"), 0o644))
	file := filepath.Join(dir, "manifest.yaml")
	e.Run("kubectl", "kustomize", dir, "--output", file)
	return file
}

// installChart installs the released chart, or gives its install other scripts.
func installChart(e *kit.Env, s settings, custom scripts) {
	e.T.Helper()
	e.Deployment = e.Name + "-local-path-provisioner"
	e.Provisioner = "cluster.local/" + e.Deployment
	values := map[string]any{
		"image":        map[string]string{"tag": s.release().Tag()},
		"storageClass": map[string]string{"name": e.Class},
		"nodePathMap":  []any{map[string]any{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": []string{e.Base}}},
		"nodeSelector": map[string]string{corev1.LabelHostname: kit.Node1},
		"allowQuotas":  true,
	}
	if custom != nil {
		values["configmap"] = custom
	}
	if s.moves {
		values["allowMove"] = true
	}
	if s.resident {
		values["helperMode"] = "resident"
	}
	file := filepath.Join(e.T.TempDir(), "values.json")
	e.Must(os.WriteFile(file, []byte(kit.JSON(values)), 0o644))
	helmUpgrade(e, s.release().Tree, "--install", "--create-namespace", "--reset-values", "--values", file)
}

func upgradeChart(e *kit.Env, s settings) {
	e.T.Helper()
	values := newImageValue()
	if s.snapshots {
		values += ",snapshots=true,allowMove=true"
	}
	helmUpgrade(e, kit.Path(), "--reset-then-reuse-values", "--set", values)
}

func upgradeChartImage(e *kit.Env, s settings) {
	e.T.Helper()
	helmUpgrade(e, s.release().Tree, "--reuse-values", "--set", newImageValue())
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
		pods, err := e.Client.CoreV1().Pods(e.System).List(e.Ctx, metav1.ListOptions{LabelSelector: "!" + kit.ActionLabel + ",!" + kit.ResidentLabel})
		if err != nil {
			return err
		}
		images := imagesOf(pods.Items)
		return kit.Expect(slices.Equal(images, []string{image}), "the controllers have the images %q", images)
	})
	e.Await("the controller to lead", func() error {
		return kit.Expect(e.Metrics().Sum("local_path_leader") == 1, "it stands by")
	})
}

// awaitResidents awaits a resident helper of this image on both nodes, and the end of every other.
func awaitResidents(e *kit.Env, image string) {
	e.T.Helper()
	e.Await("two resident helpers, of image "+image, func() error {
		images := imagesOf(e.Residents())
		return kit.Expect(slices.Equal(images, []string{image, image}), "they have the images %q", images)
	})
	e.AwaitResident(kit.Node1)
	e.AwaitResident(kit.Node2)
}

func imagesOf(pods []corev1.Pod) (images []string) {
	for _, pod := range pods {
		images = append(images, pod.Spec.Containers[0].Image)
	}
	return images
}

// admin runs a command of one of the product's binaries against the install.
func admin(e *kit.Env, binary string, args ...string) {
	e.T.Helper()
	e.Run(binary, slices.Concat(args, []string{"--provisioner-name", e.Provisioner, "--namespace", e.Namespace})...)
}
