//go:build e2e

package e2e

import (
	"fmt"
	"path"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/test/kit"
)

// helperTemplate returns a helperPod.yaml with this container.
func helperTemplate(container corev1.Container) string {
	container.Name, container.ImagePullPolicy = "helper-pod", corev1.PullIfNotPresent
	return kit.JSON(corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{container}}})
}

func TestScriptsGetTheirVariablesAndArguments(t *testing.T) {
	t.Parallel()
	// Saved by a Windows editor. The kubelet would rewrite $$ and $(VOL_DIR) if the script were an argument.
	const record = "\ufeffset -eu\r\n" +
		`echo "$0 $* | $VOL_DIR $VOL_MODE $VOL_SIZE_BYTES $VOL_USER $VOL_GROUP $VOL_PERM" '$$ $(VOL_DIR)' >>"${VOL_DIR%/*}/calls"` + "\r\n"
	for name, moved := range map[string]string{"host path": "", "data mount": "/moved"} {
		t.Run(name, func(t *testing.T) {
			container := corev1.Container{Image: kit.Busybox}
			if moved != "" {
				container.VolumeMounts = []corev1.VolumeMount{{Name: "data", MountPath: moved}}
			}
			e := kit.Parallel(t).Install(
				kit.WithEnv("ALLOW_UNSAFE_HELPER_POD_TEMPLATE", fmt.Sprint(moved != "")),
				kit.WithConfig("helperPod.yaml", helperTemplate(container)),
				kit.WithConfig("setup", record+`mkdir "$VOL_DIR"`+"\r\n"),
				kit.WithConfig("teardown", record+`rmdir "$VOL_DIR"`+"\r\n"))
			class := e.CreateClass(map[string]string{"userPattern": " {{ .PVC.Annotations.uid }}\n", "groupPattern": "20", "permPattern": "0750"})
			pv := e.Provision("db", kit.Node2, kit.OfClass(class), kit.Sized("1Gi"), kit.Annotated("uid", "10"))
			dir := kit.DirOf(pv)
			if !e.Exists(kit.Node2, dir) {
				t.Errorf("setup did not make %s", dir)
			}
			deleteAndAwaitWiped(e, kit.Node2, pv)

			if moved != "" {
				dir = path.Join(moved, path.Base(dir))
			}
			const call = "/script/%s -p %[3]s -s 1073741824 -m Filesystem -a %[2]s | %[3]s Filesystem 1073741824 %[4]s $$ $(VOL_DIR)\n"
			want := fmt.Sprintf(call, "setup", "create", dir, "10 20 0750") + fmt.Sprintf(call, "teardown", "delete", dir, "  ")
			if got := e.ReadFile(kit.Node2, e.Base+"/calls"); got != want {
				t.Errorf("got\n%swant\n%s", got, want)
			}
		})
	}
}

func TestDefaultScriptsWorkInAnImageWithoutOurBinary(t *testing.T) {
	e := kit.Parallel(t)
	base := e.Dir + "/disk 1"
	e.Install(kit.WithConfig("config.json", kit.PathsConfig(base)), kit.WithConfig("helperPod.yaml", helperTemplate(corev1.Container{Image: kit.MinimalImage})))
	e.CreateClaim("owned", kit.On(kit.Node2), kit.OfClass(e.CreateClass(map[string]string{"userPattern": "10"})))
	pv := e.Provision("db", kit.Node2, kit.Annotated("local.path.provisioner/subpaths", "a/b"))
	for _, dir := range []string{kit.DirOf(pv), kit.DirOf(pv) + "/a/b"} {
		if info := e.Stat(kit.Node2, dir); info.Perm != 0o777 {
			t.Errorf("%s: %v", dir, info)
		}
	}
	e.AwaitEvent("owned", "Warning", "need chown")

	e.OnNode(kit.Node2, `mkdir "$1" && echo kept >"$1/file"`, e.Dir+"/other")
	e.BindMount(kit.Node2, e.Dir+"/other", kit.DirOf(pv)+"/a")
	// Our controller removes the volume before the script can. Under the Rancher binary the script is on its own.
	alone := e.OnNode(kit.Node2, `PATH=/usr/bin:/bin VOL_DIR=$2 sh -c "$1" 2>&1 || true`, e.Read("config/defaults/teardown"), kit.DirOf(pv))
	if !strings.Contains(alone, "/a is a mount point") {
		t.Errorf("the script alone said %q", alone)
	}
	e.DeleteClaim("db")
	e.AwaitEvent(pv.Name, "Warning", "is a mount point")
	e.Unmount(kit.Node2, kit.DirOf(pv)+"/a")
	e.AwaitPVGone(pv.Name)
	if e.Exists(kit.Node2, kit.DirOf(pv)) || e.ReadFile(kit.Node2, e.Dir+"/other/file") != "kept\n" {
		t.Error("teardown removed the wrong thing")
	}
}

func TestScriptsMayMountADatasetOnTheVolumesDirectory(t *testing.T) {
	e := kit.Parallel(t).Install(
		kit.WithEnv("ALLOW_UNSAFE_HELPER_POD_TEMPLATE", "true"),
		kit.WithConfig("helperPod.yaml", helperTemplate(corev1.Container{
			Image: kit.Busybox, SecurityContext: &corev1.SecurityContext{Privileged: new(true)},
			VolumeMounts: []corev1.VolumeMount{{Name: "data", MountPropagation: new(corev1.MountPropagationBidirectional)}},
		})),
		// The first try fails after it has mounted, so that setup is repeated.
		kit.WithConfig("setup", `[ -e "$VOL_DIR/mounted" ] || { mkdir -p "$VOL_DIR" && mount -t tmpfs dataset "$VOL_DIR" && touch "$VOL_DIR/mounted"; exit 1; }`),
		kit.WithConfig("teardown", `umount "$VOL_DIR" && rmdir "$VOL_DIR"`))
	pv := e.Provision("db", kit.Node2, withPattern(e, byClaimName), kit.Annotated("local.path.provisioner/subpaths", "sub"))
	wantText(e, "the mount and its content", e.OnNode(kit.Node2, `findmnt -no SOURCE "$1" && ls "$1"`, kit.DirOf(pv)), "dataset\nmounted\nsub")
	deleteVolume(e, kit.Node2, pv)
}
