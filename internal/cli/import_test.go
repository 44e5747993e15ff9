package cli

import (
	"archive/tar"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
)

// importOf returns the command that imports an export of a claim of 16Mi in the namespace shop, under its own name.
func importOf(t *testing.T, claim string, header wire.ExportHeader) string {
	t.Helper()
	header.Claim = wire.Metadata{Claim: wire.ClaimMetadata{Namespace: "shop", Name: claim}, Size: "16Mi", StorageClass: "local-path"}
	file, err := os.Create(filepath.Join(t.TempDir(), "export.tar"))
	w := tar.NewWriter(file)
	if err := errors.Join(err, w.WriteHeader(header.Tar()), w.Close(), file.Close()); err != nil {
		t.Fatal(err)
	}
	return "import " + claim + " --file " + file.Name()
}

func shopClaim(name, size string) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}}
	claim.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)}
	return claim
}

func (c *fakeCluster) addBoundClaim(name, node string) {
	claim := shopClaim(name, "16Mi")
	claim.Spec.VolumeName, claim.Status.Phase = name, corev1.ClaimBound
	c.add(claim, testPV(name, node, name, corev1.VolumeBound, corev1.PersistentVolumeReclaimDelete))
}

func TestImportOfMoreThanTheRequestIsRefusedOnlyWhereSomeoneAsksForThat(t *testing.T) {
	c, line := newFakeCluster(t), importOf(t, "db", wire.ExportHeader{UsedBytes: 20 << 20})
	c.add(&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "limited"}, Provisioner: testProvisioner, Parameters: map[string]string{"enforceSize": "true"}})
	c.refuses(line+" --class limited", "give a larger size")
	c.refuses(line+" --size 8Mi", "give a larger size")
	c.want(false, line, "Warning: the data takes 20", "claim shop/db: 16Mi")
}

func TestImportGoesToTheClaimsThatItIsUsedWith(t *testing.T) {
	for _, node := range []string{"n1", "n2"} {
		c := newFakeCluster(t)
		set := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db"}}
		set.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{*shopClaim("data", "16Mi"), *shopClaim("wal", "16Mi")}
		pinned := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}}
		pinned.Spec.Template.Spec.NodeSelector = map[string]string{corev1.LabelHostname: node}
		pinned.Spec.Template.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "site"}}}}
		c.add(set, pinned)
		c.addBoundClaim("wal-db-3", node)
		for _, line := range []string{
			importOf(t, "data-db-3", wire.ExportHeader{}), importOf(t, "site", wire.ExportHeader{}),
			importOf(t, "logs", wire.ExportHeader{UsedWith: []string{"absent", "wal-db-3"}}),
		} {
			if out := c.want(false, line+" --dry-run", " on "+node+" as"); strings.Contains(out, "Warning") {
				t.Error(out)
			}
		}
		other := map[string]string{"n1": "n2", "n2": "n1"}[node]
		c.want(false, importOf(t, "data-db-3", wire.ExportHeader{})+" --node "+other, "is used together with claim shop/wal-db-3 on "+node)
	}
}

func TestImportDoesNotLeaveItsCompanyUnasked(t *testing.T) {
	c := newFakeCluster(t)
	c.add(node("down", false))
	c.addBoundClaim("wal", "down")
	c.refuses(importOf(t, "db", wire.ExportHeader{UsedWith: []string{"wal"}}), "claim shop/wal on down, where it cannot go: the node is not Ready")
}

func TestAClaimMadeDuringAnImportIsNotGivenAVolumeThatDoesNotSuitIt(t *testing.T) {
	for want, change := range map[string]func(*corev1.PersistentVolumeClaimSpec){
		"has the volume other": func(spec *corev1.PersistentVolumeClaimSpec) { spec.VolumeName = "other" },
		"asks for 1Gi":         func(spec *corev1.PersistentVolumeClaimSpec) { spec.Resources = shopClaim("", "1Gi").Spec.Resources },
		"asks for [ReadWriteMany]": func(spec *corev1.PersistentVolumeClaimSpec) {
			spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
		},
	} {
		c, claim := newFakeCluster(t), shopClaim("db", "16Mi")
		change(&claim.Spec)
		c.before = func(work task.Task) {
			if work.Action == task.Import {
				c.add(claim)
			}
		}
		c.want(true, importOf(t, "db", wire.ExportHeader{}), want, "the data is safe")
		if pvs := c.pvs(); len(pvs) != 1 || pvs[0].Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
			t.Errorf("%s: the PVs are %v", want, pvs)
		}
	}
}
