//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/test/kit"
)

const narrowInstall = "test/e2e/testdata/narrow-install.yaml"

func installNarrow(e *kit.Env, options ...kit.Option) *kit.Env {
	e.T.Helper()
	e.Apply(e.Manifest(narrowInstall, options...)...)
	e.AwaitController()
	return e
}

// deleteAndAwaitWiped deletes a claim, and awaits the end of its PV with its directory gone by then.
func deleteAndAwaitWiped(e *kit.Env, node string, pv *corev1.PersistentVolume) {
	e.T.Helper()
	e.DeleteClaim(pv.Spec.ClaimRef.Name)
	e.AwaitPVGone(pv.Name)
	if e.Exists(node, kit.DirOf(pv)) {
		e.T.Errorf("%s outlived its PV", kit.DirOf(pv))
	}
}

func TestNarrowInstallsNeedOnlyOurImage(t *testing.T) {
	t.Parallel()
	noMountPath := kit.Edit(func(d *appsv1.Deployment) {
		container := &d.Spec.Template.Spec.Containers[0]
		container.Env = slices.DeleteFunc(container.Env, func(v corev1.EnvVar) bool { return v.Name == "CONFIG_MOUNT_PATH" })
	})
	for name, c := range map[string]struct {
		options     []kit.Option
		local       bool
		privateBase bool
	}{
		"manifest": {},
		"kind":     {options: []kit.Option{noMountPath, kit.WithArgs("--helper-image", "unused.example.test/helper")}},
		"k3s": {local: true, privateBase: true, options: []kit.Option{
			noMountPath,
			kit.Edit(func(d *appsv1.Deployment) {
				container := &d.Spec.Template.Spec.Containers[0]
				container.Command = slices.DeleteFunc(container.Command, func(arg string) bool { return arg == "--debug" })
			}),
			kit.Edit(func(class *storagev1.StorageClass) {
				class.Annotations = map[string]string{"defaultVolumeType": "local"}
			}),
			kit.WithConfig("helperPod.yaml", helperTemplate(corev1.Container{Image: kit.Busybox})),
			kit.WithConfig("setup", `mkdir -p -m 0777 "$VOL_DIR" && chmod 700 "$VOL_DIR/.."`),
		}},
	} {
		t.Run(name, func(t *testing.T) {
			e := installNarrow(kit.Parallel(t), c.options...)
			e.CreateClaim("db")
			e.RunPod("db", "echo kept >/data/file")
			pv := e.AwaitBound("db")
			node := kit.NodeOf(pv)
			if want := fmt.Sprintf("%s/%s_%s_db", e.Base, pv.Name, e.Namespace); kit.DirOf(pv) != want || e.ReadFile(node, want+"/file") != "kept\n" {
				t.Errorf("the data is not in %s", want)
			}
			if (pv.Spec.Local != nil) != c.local || c.privateBase && e.Stat(node, e.Base).Perm != 0o700 {
				t.Errorf("source %v, base %v", pv.Spec.PersistentVolumeSource, e.Stat(node, e.Base))
			}
			deleteAndAwaitWiped(e, node, pv)
			e.AwaitNoHelpers()
			if logs := e.ControllerLogs(); strings.Count(logs, "forbidden") > 1 || e.Controllers()[0].Status.ContainerStatuses[0].RestartCount > 0 {
				t.Errorf("the controller does not run quietly under these rights:\n%s", logs)
			}
		})
	}
}

// earlierVolume makes a bound volume on Node2 as the Rancher provisioner leaves one: without our record or finalizer.
func earlierVolume(e *kit.Env, name string, edit func(*corev1.PersistentVolume)) *corev1.PersistentVolume {
	e.T.Helper()
	claim := e.CreateClaim(name)
	pvName := "pvc-" + string(claim.UID)
	onNode2 := corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{kit.Node2}}
	pv := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: pvName, Annotations: map[string]string{
			"pv.kubernetes.io/provisioned-by": e.Provisioner, "local.path.provisioner/selected-node": kit.Node2,
		}},
		Spec: corev1.PersistentVolumeSpec{
			StorageClassName: e.Class, AccessModes: claim.Spec.AccessModes, Capacity: claim.Spec.Resources.Requests,
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
			ClaimRef:                      &corev1.ObjectReference{Namespace: e.Namespace, Name: name, UID: claim.UID},
			PersistentVolumeSource: corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{
				Path: fmt.Sprintf("%s/%s_%s_%s", e.Base, pvName, e.Namespace, name), Type: new(corev1.HostPathDirectoryOrCreate),
			}},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{onNode2}}},
			}},
		},
	}
	edit(pv)
	e.OnNode(kit.Node2, `mkdir -p -m 0777 "$1" && echo kept >"$1/file"`, kit.DirOf(pv))
	e.Apply(pv)
	e.AwaitBound(name)
	return pv
}

func TestEarlierPVsAreDeletedInEveryForm(t *testing.T) {
	e := kit.Parallel(t)
	installNarrow(e, kit.WithConfig("config.json", kit.JSON(map[string]any{"storageClassConfigs": map[string]any{
		e.Class:  map[string]any{"nodePathMap": []any{map[string]any{"node": kit.Node2, "paths": []string{e.Base}}}},
		"shared": map[string]any{"sharedFileSystemPath": e.Shared},
	}})))
	var pvs []*corev1.PersistentVolume
	for name, edit := range map[string]func(*corev1.PersistentVolume){
		"new": func(*corev1.PersistentVolume) {},
		"old": func(pv *corev1.PersistentVolume) { delete(pv.Annotations, "local.path.provisioner/selected-node") },
		"local": func(pv *corev1.PersistentVolume) {
			pv.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: kit.DirOf(pv)}}
		},
		"pattern": func(pv *corev1.PersistentVolume) { pv.Spec.HostPath.Path = e.Base + "/" + e.Namespace + "/pattern" },
		"former-base": func(pv *corev1.PersistentVolume) {
			pv.Spec.HostPath.Path = e.Dir + "/former/" + filepath.Base(kit.DirOf(pv))
		},
		"shared": func(pv *corev1.PersistentVolume) {
			pv.Spec.NodeAffinity, pv.Spec.HostPath.Path = nil, e.Shared+"/"+filepath.Base(kit.DirOf(pv))
		},
	} {
		pvs = append(pvs, earlierVolume(e, name, edit))
		e.DeleteClaim(name)
	}
	for _, pv := range pvs {
		e.AwaitPVGone(pv.Name)
		if e.Exists(kit.Node2, kit.DirOf(pv)) {
			t.Errorf("%s outlived its PV", kit.DirOf(pv))
		}
	}
	e.AwaitNoHelpers()
}

// leaveEarlierHelper starts a pod with our helper's name and none of our labels. It ends when the file gate exists.
func leaveEarlierHelper(e *kit.Env, action, pv, dir, gate string) *corev1.Pod {
	e.T.Helper()
	return e.CreatePod("helper-pod-"+action+"-"+pv, "", "until [ -e "+gate+" ]; do sleep 0.1; done", kit.AsRoot, func(pod *corev1.Pod) {
		pod.Namespace, pod.Spec.NodeName = e.System, kit.Node2
		source := &corev1.HostPathVolumeSource{Path: e.Dir, Type: new(corev1.HostPathDirectoryOrCreate)}
		pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{HostPath: source}}}
		container := &pod.Spec.Containers[0]
		container.VolumeMounts = []corev1.VolumeMount{{Name: "data", MountPath: e.Dir}}
		container.Env = []corev1.EnvVar{{Name: "VOL_DIR", Value: dir}}
		container.Args = []string{"-p", dir, "-s", "16777216", "-m", "Filesystem", "-a", action}
	})
}

func TestEarlierHelperIsAwaitedThenReplaced(t *testing.T) {
	e := installNarrow(kit.Parallel(t))
	name, gate := "pvc-"+string(e.CreateClaim("db").UID), e.Dir+"/gate"
	dir := fmt.Sprintf("%s/%s_%s_db", e.Base, name, e.Namespace)
	earlier := leaveEarlierHelper(e, "create", name, dir, gate)
	e.Kubectl("annotate", "pvc", "db", kit.SelectedNode+"="+kit.Node2)
	e.AwaitEvent("db", "Normal Provisioning")
	e.Kubectl("wait", "--namespace", e.System, "--for=condition=Ready", "--timeout=3m", "pod/"+earlier.Name)
	now, err := e.Client.CoreV1().Pods(e.System).Get(e.Ctx, earlier.Name, metav1.GetOptions{})
	e.Must(err)
	if now.UID != earlier.UID || now.DeletionTimestamp != nil || e.Claim("db").Spec.VolumeName != "" {
		t.Fatal("the earlier helper was not awaited")
	}

	e.WriteFile(kit.Node2, gate, "")
	pv := e.AwaitBound("db")
	if info := e.Stat(kit.Node2, dir); info.Perm != 0o777 {
		t.Errorf("our setup did not run: %v", info)
	}
	leaveEarlierHelper(e, "delete", name, dir, gate)
	deleteAndAwaitWiped(e, kit.Node2, pv)
	e.Await("both helpers to go", func() error {
		pods := e.Kubectl("get", "pods", "--namespace", e.System, "--output=name")
		return kit.Expect(!strings.Contains(pods, "helper-pod"), "there are %s", pods)
	})
}

func TestManifestAndKustomizationApplyOverAnEarlierInstall(t *testing.T) {
	e := kit.Exclusive(t).UseShippedNames()
	e.Run("kubectl", "apply", "--filename", narrowInstall)
	old := earlierVolume(e, "old", func(*corev1.PersistentVolume) {})
	e.StartPod("user", "old")
	e.AwaitController()

	if result := e.Try("", "kubectl", "apply", "--filename", "deploy/local-path-storage.yaml"); result.ExitCode != 0 || result.Stderr != "" {
		t.Fatal(result.Output())
	}
	e.AwaitController()
	if pv := e.Provision("new", kit.Node2); pv.Spec.Local == nil {
		t.Errorf("the class still makes %v", pv.Spec.PersistentVolumeSource)
	}

	image := e.Unique("renamed")
	e.TagImage(kit.Image(), image+":v1")
	e.Run("kubectl", "apply", "--kustomize", kustomizeOverlay(e, image, "v1"))
	e.AwaitController()
	if got := e.Exec("user", "cat /data/file"); got != "kept\n" {
		t.Errorf("the volume in use holds %q", got)
	}
	e.DeletePod("user")
	deleteAndAwaitWiped(e, kit.Node2, old)
	e.AwaitEvent("helper-pod-delete-"+old.Name, "Pulled", image+":v1")
}

func kustomizeOverlay(e *kit.Env, image, tag string) string {
	e.T.Helper()
	overlay := e.T.TempDir()
	base, err := filepath.Rel(overlay, kit.Path("deploy"))
	e.Must(err)
	e.Must(os.WriteFile(filepath.Join(overlay, "kustomization.yaml"), []byte(kit.JSON(map[string]any{
		"resources": []string{base},
		"images":    []any{map[string]string{"name": "local-path-provisioner", "newName": image, "newTag": tag}},
	})), 0o600))
	return overlay
}
