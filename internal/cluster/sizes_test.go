package cluster

import (
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestOnlyEqualSizesAreShared(t *testing.T) {
	list := func(size string) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)}
	}
	s := newSizes()
	first := s.share(list("1Gi"))
	if reflect.ValueOf(s.share(list("1Gi"))).Pointer() != reflect.ValueOf(first).Pointer() {
		t.Error("an equal size got a map of its own")
	}
	more := list("1Gi")
	more["example.com/iops"] = resource.MustParse("100")
	for _, other := range []corev1.ResourceList{list("1G"), list("2Gi"), more, nil} {
		if got := s.share(other); !reflect.DeepEqual(got, other) {
			t.Errorf("%v became %v", other, got)
		}
	}
}
