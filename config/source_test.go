package config

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
)

func configMap(data map[string]string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "cm"}, Data: data}
}

func shared(path string) string { return fmt.Sprintf(`{"sharedFileSystemPath": %q}`, path) }

func named(name string) string { return "metadata: {name: " + name + "}\nspec: {containers: [{}]}" }

func mounting(name string, mount corev1.VolumeMount, items ...corev1.KeyToPath) *corev1.Pod {
	mount.Name = "config"
	source := &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}, Items: items}
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns"}, Spec: corev1.PodSpec{
		Containers: []corev1.Container{{Name: "sidecar"}, {Args: []string{"start"}, VolumeMounts: []corev1.VolumeMount{mount}}},
		Volumes:    []corev1.Volume{{Name: "config", VolumeSource: corev1.VolumeSource{ConfigMap: source}}},
	}}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestLoadTakesMountedKeysFromTheAPI(t *testing.T) {
	dir := t.TempDir()
	configFile, templateFile := filepath.Join(dir, KeyConfig), filepath.Join(dir, KeyTemplate)
	must(t, os.WriteFile(configFile, []byte(shared("/disk")), 0o600))
	must(t, os.WriteFile(templateFile, []byte(named("disk")), 0o600))
	client := fake.NewClientset(configMap(map[string]string{KeyConfig: shared("/api"), "b": shared("/b"), KeyTemplate: named("api")}))
	whole := corev1.VolumeMount{MountPath: dir + "/"}
	for name, c := range map[string]struct {
		source Source
		want   string
	}{
		"no flags":            {Source{}, "/api api"},
		"inline":              {Source{ConfigFlag: shared("/inline")}, "/inline api"},
		"files":               {Source{ConfigFlag: configFile, TemplateFile: templateFile}, "/disk disk"},
		"folder":              {Source{MountPath: dir}, "/api disk"},
		"empty folder":        {Source{MountPath: t.TempDir()}, "/api api"},
		"our mount":           {Source{ConfigFlag: configFile, MountPath: dir, Self: mounting("cm", whole)}, "/api api"},
		"another's mount":     {Source{ConfigFlag: configFile, MountPath: dir, Self: mounting("other", whole)}, "/disk disk"},
		"renamed item":        {Source{ConfigFlag: configFile, Self: mounting("cm", whole, corev1.KeyToPath{Key: "b", Path: KeyConfig})}, "/b api"},
		"subPath":             {Source{ConfigFlag: configFile, Self: mounting("cm", corev1.VolumeMount{MountPath: configFile, SubPath: "b"})}, "/b api"},
		"mount of alike name": {Source{ConfigFlag: configFile, Self: mounting("cm", corev1.VolumeMount{MountPath: dir[:len(dir)-1]})}, "/disk api"},
	} {
		t.Run(name, func(t *testing.T) {
			c.source.Client, c.source.Namespace, c.source.ConfigMapName = client, "ns", "cm"
			v, err := c.source.Load(t.Context())
			must(t, err)
			if got := v.Config.SharedFileSystemPath + " " + v.Template.Name; got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}

func TestLoadDoesNotGuessWhereVolumesGo(t *testing.T) {
	source := Source{Client: fake.NewClientset(), Namespace: "ns", ConfigMapName: "cm"}
	if _, err := source.Load(t.Context()); !apierrors.IsNotFound(err) {
		t.Errorf("without a ConfigMap: got %v", err)
	}
	source.ConfigFlag = shared("/a")
	v, err := source.Load(t.Context())
	must(t, err)
	wantLines(t, v.Warnings, "there is no ConfigMap ns/cm")

	source.ConfigFlag, source.Client = "", fake.NewClientset(configMap(map[string]string{"config.yaml": shared("/a"), "Setup.sh": ":"}))
	_, err = source.Load(t.Context())
	wantProblems(t, err, "has a key config.yaml: rename it", "has a key Setup.sh: rename it")
}

// watching runs Watch, and returns a function that gives what it has reported since the last call.
func watching(t *testing.T, source Source) func() []string {
	t.Helper()
	source.Namespace, source.ConfigMapName = "ns", "cm"
	current, err := source.Load(t.Context())
	must(t, err)
	reports := make(chan string, 100)
	go source.Watch(t.Context(), current,
		func(_ *Version, changes []string) { reports <- "accept [" + strings.Join(changes, "; ") + "]" },
		func(cm *corev1.ConfigMap, err error) { reports <- fmt.Sprintf("reject %v %v", cm != nil, err) })
	next := func() (lines []string) {
		time.Sleep(time.Second)
		for len(reports) > 0 {
			lines = append(lines, <-reports)
		}
		return lines
	}
	wantLines(t, next())
	return next
}

func TestWatchReportsEachEditOnceAndKeepsTheLastGoodVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewClientset(configMap(map[string]string{KeyConfig: shared("/a")}))
		reports, configMaps := watching(t, Source{Client: client}), client.CoreV1().ConfigMaps("ns")
		edit := func(data map[string]string, want ...string) {
			t.Helper()
			_, err := configMaps.Update(t.Context(), configMap(data), metav1.UpdateOptions{})
			must(t, err)
			wantLines(t, reports(), want...)
		}
		good := map[string]string{KeyConfig: shared("/b"), KeyTemplate: named("helper-pod"), KeySetup: "true"}
		edit(good, `accept [every class, shared by all nodes: now "/b", was "/a"; setup: now custom script, was default script; helperPod.yaml changed; setup script changed]`)
		edit(good)
		edit(map[string]string{KeyConfig: shared("b"), KeySetup: "false"}, "reject true config.json: sharedFileSystemPath")
		edit(map[string]string{KeyConfig: shared("b"), KeySetup: "false", "notes": ""})
		edit(map[string]string{KeyConfig: "a: &a " + strings.Repeat("x", 1<<19) + "\nb: [*a, *a, *a, *a]"}, "reject true config.json: holds more than 2 MiB")
		edit(good, "accept []")

		must(t, configMaps.Delete(t.Context(), "cm", metav1.DeleteOptions{}))
		wantLines(t, reports(), "reject false ConfigMap ns/cm was deleted")
		_, err := configMaps.Create(t.Context(), configMap(good), metav1.CreateOptions{})
		must(t, err)
		wantLines(t, reports(), "accept []")

		client.ClearActions()
		time.Sleep(time.Hour)
		if calls := client.Actions(); len(calls) > 0 {
			t.Errorf("API calls when idle: %v", calls)
		}
	})
}

func TestWatchRereadsFilesOnDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file := filepath.Join(t.TempDir(), KeyConfig)
		must(t, os.WriteFile(file, []byte(shared("/a")), 0o600))
		reports := watching(t, Source{Client: fake.NewClientset(), ConfigFlag: file})
		must(t, os.Remove(file))
		wantLines(t, reports(), "reject false "+file)
		must(t, os.WriteFile(file, []byte(shared("/b")), 0o600))
		wantLines(t, reports(), `now "/b", was "/a"`)
	})
}

func TestWatchReportsNothingOnceCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	Source{Client: fake.NewClientset()}.Watch(ctx, mustBuild(t, Files{}),
		func(*Version, []string) { t.Error("accepted") }, func(_ *corev1.ConfigMap, err error) { t.Error(err) })
}
