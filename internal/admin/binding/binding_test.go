package binding

import (
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"local-path-provisioner/internal/admin/admintest"
	"local-path-provisioner/internal/api/storageclass"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
)

// bindingOf returns the claim ns/db and its PV pvc-db.
func bindingOf(t *testing.T, m wire.Metadata) Binding {
	t.Helper()
	r, err := volume.ParseRecorded(m)
	if err != nil {
		t.Fatal(err)
	}
	class, err := storageclass.Parse(admintest.Class("class", nil))
	if err != nil {
		t.Fatal(err)
	}
	b, err := New(kubetest.Volume("db", "n1", "db"), r, class, kubetest.Provisioner)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func TestNewSaysWhatItHasGuessed(t *testing.T) {
	for want, m := range map[string]wire.Metadata{
		"claim ns/db: 1Gi, ReadWriteOnce, class class, hostPath, Delete (guessed: class, volume type, access mode)": {Size: "1Gi"},
		"claim ns/db: 2Gi, ReadWriteOncePod, class class, local, Retain": {
			Size: "2Gi", StorageClass: "class", VolumeType: "local", AccessModes: []string{"ReadWriteOncePod"}, ReclaimPolicy: "Retain",
		},
	} {
		if got := bindingOf(t, m).String(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestTheClaimAndThePVNameEachOther(t *testing.T) {
	b := bindingOf(t, wire.Metadata{Size: "1Gi"})
	if ref := b.PV.Spec.ClaimRef; b.Claim.Spec.VolumeName != b.PV.Name || ref.Namespace != "ns" || ref.Name != "db" {
		t.Errorf("the claim names %q, and the PV %+v", b.Claim.Spec.VolumeName, ref)
	}
	if !volume.MadeBy(b.PV, kubetest.Provisioner) {
		t.Errorf("the PV is not the install's: %v", b.PV.Annotations)
	}
}

func TestCheckStoresNothingAndFindsAClaimInTheWay(t *testing.T) {
	c, b := admintest.New(t), bindingOf(t, wire.Metadata{Size: "1Gi"})
	admintest.WantError(t, "a free name", b.Check(t.Context(), c.Session, ""), "")
	if c.PV("pvc-db") != nil {
		t.Error("the PV was stored")
	}
	c.Add(b.Claim)
	admintest.WantError(t, "a taken name", b.Check(t.Context(), c.Session, "choose another"), "claim ns/db exists already; choose another")
}

func TestThePVIsRetainedUntilItIsBound(t *testing.T) {
	for _, test := range []struct {
		verb, resource, want string
		policy               corev1.PersistentVolumeReclaimPolicy
	}{
		{"none", "none", "", corev1.PersistentVolumeReclaimDelete},
		{"create", "persistentvolumeclaims", "the data is safe in /base/db: PV pvc-db has the policy Retain", corev1.PersistentVolumeReclaimRetain},
		{"get", "persistentvolumeclaims", "are not bound yet", corev1.PersistentVolumeReclaimRetain},
		{"patch", "persistentvolumes", "still has the policy Retain", corev1.PersistentVolumeReclaimRetain},
	} {
		c := admintest.New(t)
		c.Fake.PrependReactor(test.verb, test.resource, func(clienttesting.Action) (bool, runtime.Object, error) {
			return true, nil, errors.New("refused")
		})
		err := bindingOf(t, wire.Metadata{Size: "1Gi", ReclaimPolicy: "Delete"}).Bind(t.Context(), c.Session)
		admintest.WantError(t, "failing "+test.verb, err, test.want)
		if got := c.PV("pvc-db").Spec.PersistentVolumeReclaimPolicy; got != test.policy {
			t.Errorf("failing %s: the policy is %s", test.verb, got)
		}
	}
}

func TestAClaimMadeMeanwhileGetsThePVOnlyIfItSuits(t *testing.T) {
	for want, change := range map[string]func(*corev1.PersistentVolumeClaim){
		"":                     func(*corev1.PersistentVolumeClaim) {},
		"has the volume other": func(c *corev1.PersistentVolumeClaim) { c.Spec.VolumeName = "other" },
		"is being deleted":     func(c *corev1.PersistentVolumeClaim) { c.DeletionTimestamp = new(metav1.Now()) },
		"asks for a block":     func(c *corev1.PersistentVolumeClaim) { c.Spec.VolumeMode = new(corev1.PersistentVolumeBlock) },
		"asks for 2Gi, more": func(c *corev1.PersistentVolumeClaim) {
			c.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("2Gi")
		},
		"asks for [ReadWriteMany]": func(c *corev1.PersistentVolumeClaim) { c.Spec.AccessModes[0] = corev1.ReadWriteMany },
	} {
		b := bindingOf(t, wire.Metadata{Size: "1Gi"})
		other := b.Claim.DeepCopy()
		other.Spec.VolumeName, other.Status.Phase = "", corev1.ClaimBound
		change(other)
		c := admintest.New(t, other)
		admintest.WantError(t, "bind", b.Bind(t.Context(), c.Session), want)
		stored, err := c.Client.CoreV1().PersistentVolumeClaims("ns").Get(t.Context(), "db", metav1.GetOptions{})
		if err != nil {
			t.Fatal(err)
		}
		suits, told := want == "", strings.Contains(c.Notes(), "It gets the data")
		if named := stored.Spec.VolumeName == "pvc-db"; named != suits || told != suits {
			t.Errorf("%q: the claim names %q, and the notes are %q", want, stored.Spec.VolumeName, c.Notes())
		}
	}
}

func TestChoose(t *testing.T) {
	a, b, usual := *admintest.Class("a", nil), *admintest.Class("b", nil), *admintest.Class("usual", nil)
	usual.Annotations = map[string]string{annDefaultClass: "true"}
	onlyB := func(sc storagev1.StorageClass) bool { return sc.Name == "b" }
	for what, test := range map[string]struct {
		all                 []storagev1.StorageClass
		suits               func(storagev1.StorageClass) bool
		name, want, failure string
	}{
		"named":         {all: []storagev1.StorageClass{a, b}, suits: onlyB, name: "a", want: "a"},
		"one suits":     {all: []storagev1.StorageClass{usual, b}, suits: onlyB, want: "b"},
		"several suit":  {all: []storagev1.StorageClass{a, usual}, suits: AnyClass, want: "usual"},
		"none suits":    {all: []storagev1.StorageClass{a}, suits: onlyB, want: "a"},
		"no default":    {all: []storagev1.StorageClass{a, b}, suits: AnyClass, failure: "choose a class of ours with --class: a, b"},
		"no such class": {suits: AnyClass, name: "a", failure: "there is no class a; create it, or choose a class of ours with --class: it has none"},
	} {
		got, err := Classes{Provisioner: "ours", All: test.all}.Choose(test.name, test.suits)
		admintest.WantError(t, what, err, test.failure)
		if err == nil && got.Name != test.want {
			t.Errorf("%s: got %q, want %q", what, got.Name, test.want)
		}
	}
}

func TestOverrides(t *testing.T) {
	m := wire.Metadata{StorageClass: "old", Size: "1Gi", ReclaimPolicy: "Delete", OnDelete: "archive", ArchiveFor: "1h"}
	r, err := Overrides{Class: "old", Policy: PolicyRecorded}.Over(m)
	if err != nil || !r.Archive || r.Capacity.String() != "1Gi" || r.ReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		t.Errorf("as recorded: %+v, %v", r, err)
	}
	r, err = Overrides{Class: "new", Size: "2Gi", AccessModes: "ReadWriteOnce,ReadOnlyMany", Policy: "Retain"}.Over(m)
	if err != nil || r.Class != "new" || r.Capacity.String() != "2Gi" || len(r.AccessModes) != 2 || r.ReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
		t.Errorf("overridden: %+v, %v", r, err)
	}
	if r.Archive || r.ArchiveFor != 0 {
		t.Errorf("the new class has the old one's onDelete: %+v", r)
	}
	admintest.WantError(t, "check", Overrides{Size: "lots"}.Check(), `"lots" is not a size`)
}
