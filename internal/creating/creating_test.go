package creating

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/storageclass"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube/kubetest"
	"local-path-provisioner/internal/ownership/placement"
)

const (
	onNodes = `{"nodePathMap":[{"node":"DEFAULT_PATH_FOR_NON_LISTED_NODES","paths":["/base"]}]}`
	shared  = `{"sharedFileSystemPath":"/shared"}`
)

// requestFor returns that of the claim ns/db, for the PV pvc-db.
func requestFor(t *testing.T, cfg, pathPattern string, mode corev1.PersistentVolumeAccessMode) (Request, error) {
	t.Helper()
	class, err := storageclass.Parse(&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "class"}, Parameters: map[string]string{"pathPattern": pathPattern}})
	if err != nil {
		t.Fatal(err)
	}
	claim := kubetest.Claim(kubetest.Volume("db", "n1", "db"))
	claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{mode}
	claim.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Mi")}
	return NewRequest(kubetest.Version(t, map[string]string{"config.json": cfg}).Config, class, claim, "pvc-db")
}

func TestOnlyAPatternsFailureIsAPatternError(t *testing.T) {
	_, err := requestFor(t, onNodes, "../{{ .PVC.Name }}", corev1.ReadWriteOnce)
	if _, ok := errors.AsType[PatternError](err); !ok {
		t.Errorf("a pattern that leaves the base: got %v", err)
	}
	_, err = requestFor(t, onNodes, "", corev1.ReadWriteMany)
	if _, ok := errors.AsType[PatternError](err); ok || err == nil {
		t.Errorf("ReadWriteMany on a node's disk: got %v", err)
	}
}

type nothingAllocated struct{}

func (nothingAllocated) Allocated(*corev1.Node) (stored, coming []volume.Volume) { return nil, nil }

func TestPlace(t *testing.T) {
	node := kubetest.Node("n1", "host1")
	for _, test := range []struct {
		cfg, pattern, path, label string
		unique                    bool
	}{
		{onNodes, "", "/base/pvc-db_ns_db", "host1", true},
		{onNodes, "{{ .PVC.Namespace }}/{{ .PVC.Name }}/data", "/base/ns/db/data", "host1", false},
		{shared, "", "/shared/pvc-db_ns_db", "", true},
	} {
		r, err := requestFor(t, test.cfg, test.pattern, corev1.ReadWriteOnce)
		if err != nil {
			t.Fatal(err)
		}
		sites, err := r.Sites(kubetest.Cache(t, node), nil)
		if err != nil {
			t.Fatal(err)
		}
		v, done, err := r.Place(t.Context(), placement.New(nothingAllocated{}, &kubetest.Disks{}, kubetest.Log()), sites, Space{})
		if err != nil {
			t.Fatal(err)
		}
		done()
		if v.Path != test.path || v.Node.LabelValue != test.label || v.Shared != (test.cfg == shared) || v.Bytes != 1<<20 || r.DirIsUnique() != test.unique {
			t.Errorf("want %s: got %+v", test.path, v)
		}
	}
}
