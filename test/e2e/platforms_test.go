//go:build e2e

package e2e

import (
	"path"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/test/kit"
)

// platform is a cluster whose nodes are all control planes, with a stand-in for the provisioner that it bundles.
type platform struct {
	*kit.Env
	bundled string
	// old is a volume of the bundled provisioner.
	old *corev1.PersistentVolume
}

func newPlatform(t *testing.T, class, base string) platform {
	e := kit.Exclusive(t).UseShippedNames()
	p := platform{Env: e, bundled: strings.NewReplacer(e.Base, base, "{name: local-path}", "{name: "+class+"}").Replace(e.Read(narrowInstall))}
	e.Class, e.Base = class, base
	t.Cleanup(func() {
		e.Kubectl("delete", "storageclass", class, "--ignore-not-found")
		e.OnNode(kit.Node2, `rm -rf "$1"`, base)
	})
	p.applyBundled()
	e.AwaitController()
	p.old = e.Provision("old", kit.Node2)
	e.AwaitNoHelpers()
	for _, node := range []string{kit.Node1, kit.Node2} {
		e.TaintNode(node, corev1.Taint{Key: "node-role.kubernetes.io/control-plane", Effect: corev1.TaintEffectNoSchedule})
	}
	return p
}

func (p platform) applyBundled() {
	p.T.Helper()
	if result := p.Try(p.bundled, "kubectl", "apply", "--filename", "-"); result.ExitCode != 0 {
		p.T.Fatal(result.Output())
	}
}

// wantTakenOver checks that our controller runs, and makes volumes where the bundled one did.
func (p platform) wantTakenOver() {
	p.T.Helper()
	p.AwaitController()
	pv := p.Provision(p.Unique("new"), kit.Node2)
	wantText(p.Env, "the base path", path.Dir(kit.DirOf(pv)), p.Base)
	isDefault := p.Kubectl("get", "storageclass", p.Class, "--output", `jsonpath={.metadata.annotations.storageclass\.kubernetes\.io/is-default-class}`)
	wantText(p.Env, "the mark of the default class", isDefault, "true")
}

func TestKindKeepsItsClassPathAndTolerations(t *testing.T) {
	p := newPlatform(t, "standard", "/var/local-path-provisioner")
	p.Run("kubectl", "apply", "--filename", "deploy/kind/local-path-storage.yaml")
	p.wantTakenOver()
	deleteVolume(p.Env, kit.Node2, p.old)
}

func TestK3sInstallOutlivesK3sApplyingItsOwnAgain(t *testing.T) {
	p := newPlatform(t, "local-path", "/var/lib/rancher/k3s/storage")
	bundled := "deployment/" + p.Deployment
	// This is what disabling local-storage does.
	p.Run("kubectl", "delete", "--namespace", p.System, bundled, "storageclass/"+p.Class)
	p.Run("helm", "install", "local-path", chartDir, "--namespace", p.System, "--values", "deploy/k3s/values.yaml")
	p.Deployment = "local-path-storage"
	p.wantTakenOver()
	wantText(p.Env, "the priority class", p.Controllers()[0].Spec.PriorityClassName, "system-node-critical")

	// The stand-in tolerates no taint, so it does not start, and only our controller can do what follows.
	p.applyBundled()
	p.wantTakenOver()
	deleteVolume(p.Env, kit.Node2, p.old)
}
