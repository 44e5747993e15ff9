package cluster

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/lru"
)

// sizes lets cached objects of one size share its map. Each takes 700 bytes, and a bound volume has three.
type sizes struct{ known *lru.Cache }

func newSizes() sizes { return sizes{lru.New(256)} }

// share returns a list that equals this one.
func (s sizes) share(list corev1.ResourceList) corev1.ResourceList {
	size, ok := list[corev1.ResourceStorage]
	if !ok || len(list) != 1 {
		return list
	}
	if same, ok := s.known.Get(size.String()); ok {
		return same.(corev1.ResourceList)
	}
	s.known.Add(size.String(), list)
	return list
}
