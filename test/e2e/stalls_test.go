//go:build e2e

package e2e

import (
	"fmt"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/test/kit"
)

func TestSizeThatOverflowsIsRefused(t *testing.T) {
	e := kit.Parallel(t).Install()
	e.MountDisk(kit.Node2, e.Base, kit.Tmpfs, "64M")
	strict := kit.OfClass(e.CreateClass(map[string]string{"requireRoom": "true"}))
	e.CreateClaim("huge", kit.On(kit.Node2), strict, kit.Sized("10E"))
	e.CreateClaim("one-too-many", kit.On(kit.Node2), kit.Sized("9223372036854775808"))
	pv := e.Provision("grown", kit.Node2, strict)
	request(e, "grown", "10E")
	for _, claim := range []string{"huge", "one-too-many", "grown"} {
		e.AwaitEvent(claim, "Warning", "more than a volume can have")
	}
	if pvs := e.PVs(); len(pvs) != 1 || !pvs[0].Spec.Capacity.Storage().Equal(*pv.Spec.Capacity.Storage()) {
		t.Errorf("the PVs are %v", pvs)
	}
}

func TestVolumeAttributesClassIsRefused(t *testing.T) {
	e := kit.Parallel(t).Needs("VolumeAttributesClass", "1.34").Install()
	e.CreateClaim("db", kit.On(kit.Node2), func(claim *corev1.PersistentVolumeClaim) { claim.Spec.VolumeAttributesClassName = new("fast") })
	e.AwaitEvent("db", "Warning", `volumeAttributesClassName "fast" is not supported`)
	wantNoVolumes(e, e.Base)
}

// admitPVsOnlyIf applies an admission policy and its binding, which have the same name.
func admitPVsOnlyIf(e *kit.Env, name, expression, message string) {
	e.T.Helper()
	e.Needs("ValidatingAdmissionPolicy", "1.30").Apply(e.Decode(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [persistentvolumes]}]
  validations: [{expression: %[2]q, message: %[3]s}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`, name, expression, message))...)
}

// refusePVs has an admission policy refuse the PVs of a class.
func refusePVs(e *kit.Env, class string) {
	e.T.Helper()
	admitPVsOnlyIf(e, class, "!has(object.spec.storageClassName) || object.spec.storageClassName != '"+class+"'", "not this class")
	pv := e.PVs()[0]
	pv.ObjectMeta, pv.Spec.StorageClassName = metav1.ObjectMeta{Name: e.Unique("pv")}, class
	e.Await("the policy to be in force", func() error {
		_, err := e.Client.CoreV1().PersistentVolumes().Create(e.Ctx, &pv, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return kit.Expect(err != nil, "it admits the PV")
	})
}

func TestVolumeWhosePVIsRefusedIsRolledBackWithItsClaim(t *testing.T) {
	e := kit.Parallel(t).Install()
	e.WriteFile(kit.Node2, kit.DirOf(e.Provision("source", kit.Node2))+"/f", "data")
	refused := e.CreateClass(map[string]string{"pathPattern": byClaimName})
	refusePVs(e, refused)
	e.CreateClaim("db", kit.On(kit.Node2), kit.OfClass(refused))
	e.CreateClaim("copy", kit.On(kit.Node2), kit.OfClass(refused), cloneOfSource)
	for _, claim := range []string{"db", "copy"} {
		e.AwaitEvent(claim, "its PV cannot be stored", "not this class")
		e.DeleteClaim(claim)
	}
	e.AwaitRemoved(kit.Node2, e.Base+"/"+e.Namespace)
	e.AwaitNoHelpers()
	e.Provision("db", kit.Node2, withPattern(e, byClaimName))
}

func TestTeardownsAndCopiesLeaveASlotForACreate(t *testing.T) {
	e := kit.Parallel(t)
	// The copy's setup must not time out, which would free its slot.
	e.Install(withTimeout(e, 3600), kit.WithEnv("HELPERS_PER_NODE", "2"),
		kit.WithConfig("setup", createLine+"case $VOL_DIR in *_copy) "+gateLine+"esac"), kit.WithConfig("teardown", gateLine+deleteLine))
	e.CreateClaim("source", kit.On(kit.Node2))
	old := e.Provision("old", kit.Node2)
	e.AwaitBound("source")
	e.AwaitNoHelpers()
	awaitFile(e, usualDir(e, e.CreateClaim("copy", kit.On(kit.Node2), cloneOfSource)))
	e.DeleteClaim("old")
	e.Await("the teardown to be begun or queued", func() error {
		count := e.Metrics().Sum("local_path_helpers")
		return kit.Expect(count == 2, "there are %v helpers", count)
	})

	e.Provision("new", kit.Node2)
	openGate(e, kit.Node2)
	e.AwaitBound("copy")
	e.AwaitPVGone(old.Name)
}

func TestClaimIsToldThatItsRollbackHangs(t *testing.T) {
	e := kit.Parallel(t)
	e.Install(withTimeout(e, 10), kit.WithConfig("setup", createLine+gateLine))
	e.MountDisk(kit.Node2, e.Base, kit.Ext4, "16M")
	openGate(e, kit.Node1)
	claim := e.CreateClaim("db", kit.On(kit.Node2))
	awaitFile(e, usualDir(e, claim))
	thaw := sync.OnceFunc(func() { e.OnNode(kit.Node2, `fsfreeze --unfreeze "$1"`, e.Base) })
	e.OnNode(kit.Node2, `fsfreeze --freeze "$1"`, e.Base)
	defer thaw()

	annotateClaim(e, "db", kit.SelectedNode, kit.Node1)
	e.AwaitEvent("db", "Warning HelperSlow", "still not rolled back", "its disk hangs")
	thaw()
	wantText(e, "the volume's node", kit.NodeOf(e.AwaitBound("db")), kit.Node1)
	e.AwaitRemoved(kit.Node2, usualDir(e, claim))
}
