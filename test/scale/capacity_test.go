//go:build scale

package scale

import (
	"sync/atomic"

	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"local-path-provisioner/test/kit"
)

// withCapacity does to the manifest what capacityScheduling does to the chart.
func withCapacity(e *kit.Env) []kit.Option {
	const driver = "local-path.scale.test"
	e.Apply(&storagev1.CSIDriver{
		TypeMeta:   metav1.TypeMeta{APIVersion: "storage.k8s.io/v1", Kind: "CSIDriver"},
		ObjectMeta: metav1.ObjectMeta{Name: driver}, Spec: storagev1.CSIDriverSpec{AttachRequired: new(false), StorageCapacity: new(true)},
	})
	rule := func(resource string, verbs ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{storagev1.GroupName}, Resources: []string{resource}, Verbs: verbs}
	}
	return []kit.Option{
		kit.WithEnv("CAPACITY_PROVISIONER_NAME", driver),
		kit.Edit(func(class *storagev1.StorageClass) { class.Provisioner = driver }),
		kit.Edit(func(role *rbacv1.ClusterRole) { role.Rules = append(role.Rules, rule("csidrivers", "get")) }),
		kit.Edit(func(role *rbacv1.Role) {
			role.Rules = append(role.Rules, rule("csistoragecapacities", "list", "watch", "create", "patch", "delete"))
		}),
	}
}

// capacityWrites counts the objects that were made, and the changes to them.
type capacityWrites struct{ made, changed atomic.Int64 }

func watchCapacity(e *kit.Env) *capacityWrites {
	var writes capacityWrites
	informer := informers.NewSharedInformerFactory(e.Client, 0).Storage().V1().CSIStorageCapacities().Informer()
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { writes.made.Add(1) },
		UpdateFunc: func(_, _ any) { writes.changed.Add(1) },
	})
	e.Must(err)
	go informer.RunWithContext(e.T.Context())
	return &writes
}
