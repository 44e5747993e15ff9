//go:build soak

package soak

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/test/kit"
)

// clone copies a volume. A source that is not kept is deleted as soon as each copy is under way or waits for its turn.
func (s *soak) clone(ctx context.Context, l *life, source volume) error {
	var claims []*corev1.PersistentVolumeClaim
	for i := range l.clones {
		claim, err := s.create(ctx, l, fmt.Sprintf("%s-copy-%d", source.claim, i), l.cloneClass(), copyOf(source.claim))
		if err != nil {
			return err
		}
		claims = append(claims, claim)
	}
	if l.fate == kept {
		l.live = append(l.live, source)
	} else if err := s.deleteSource(ctx, source, claims); err != nil {
		return err
	}
	for _, claim := range claims {
		if err := s.adoptOffspring(ctx, l, claim.Name); err != nil {
			return err
		}
	}
	return nil
}

// adoptOffspring awaits a claim that has a data source, and then keeps or deletes it.
func (s *soak) adoptOffspring(ctx context.Context, l *life, claim string) error {
	v, err := s.adopt(ctx, l, claim)
	if err != nil {
		return err
	}
	if !l.keepOffspring {
		return s.discard(ctx, v)
	}
	l.live = append(l.live, v)
	return nil
}

func copyOf(source string) kit.ClaimOption {
	return func(claim *corev1.PersistentVolumeClaim) {
		claim.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: source}
	}
}

func (s *soak) deleteSource(ctx context.Context, source volume, clones []*corev1.PersistentVolumeClaim) error {
	for _, claim := range clones {
		if err := persist(ctx, "waiting for the copy to "+claim.Name+" to begin or queue", func() error { return s.accepted(claim) }); err != nil {
			return err
		}
	}
	return s.discard(ctx, source)
}

// accepted succeeds once a clone has had a helper pod, or the controller has said that it waits.
func (s *soak) accepted(claim *corev1.PersistentVolumeClaim) error {
	_, waits := s.waiting.Load(claim.UID)
	return kit.Expect(waits || len(s.history.helpersOf(pvNameOf(claim))) > 0, "it has no helper pod, and no event says that it waits")
}

// watchEvents notes the claims of which the controller says that they wait, and what it could not roll back. It returns when the API server goes away.
func (s *soak) watchEvents(ctx context.Context) {
	changes, err := s.Client.CoreV1().Events(s.Namespace).Watch(ctx, metav1.ListOptions{})
	if err != nil {
		return
	}
	defer changes.Stop()
	for change := range changes.ResultChan() {
		event, ok := change.Object.(*corev1.Event)
		if !ok {
			return
		}
		ours := strings.Contains(event.Source.Component+event.ReportingController, s.Provisioner)
		if ours && strings.Contains(strings.ToLower(event.Reason+event.Message), "wait") {
			s.waiting.Store(event.InvolvedObject.UID, true)
		}
		if ours && event.Reason == "NotRolledBack" {
			s.notRolledBack.Store(event.Message, true)
		}
	}
}
