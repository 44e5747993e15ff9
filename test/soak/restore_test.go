//go:build soak

package soak

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"local-path-provisioner/test/kit"
)

// restore binds the archive or the orphan that a deleted claim left to a new claim.
func (s *soak) restore(ctx context.Context, l *life, old volume) error {
	from, err := s.awaitRemains(ctx, l, old)
	if err != nil {
		return err
	}
	// No other life has this name, so it also tells which directory a move that was cut short has made.
	claim := fmt.Sprint("restored-", l.number)
	l.names = append(l.names, claim)
	if err := persist(ctx, "restoring "+from.String(), func() error { return s.tryRestore(ctx, l, from, claim) }); err != nil {
		return err
	}
	v, err := s.adopt(ctx, l, claim)
	if err != nil {
		return err
	}
	// The restored claim is larger than the old one, which on btrfs raises the limit.
	v.size = expandedSize
	if l.keepOffspring {
		l.live = append(l.live, v)
		return nil
	}
	err = persist(ctx, "setting the policy Delete on "+v.pv, func() error {
		_, err := s.pvs().Patch(ctx, v.pv, types.MergePatchType, []byte(`{"spec": {"persistentVolumeReclaimPolicy": "Delete"}}`), metav1.PatchOptions{})
		return err
	})
	if err != nil {
		return err
	}
	return s.discard(ctx, v)
}

// awaitRemains returns where the data is once its PV has gone. It deletes a retained PV, which makes an orphan.
func (s *soak) awaitRemains(ctx context.Context, l *life, v volume) (place, error) {
	gone := func() error { return kit.Gone(nil, s.pvs().Delete(ctx, v.pv, metav1.DeleteOptions{})) }
	if l.class.ending != retain {
		gone = func() error { return kit.Gone(s.pvs().Get(ctx, v.pv, metav1.GetOptions{})) }
		v = s.archiveOf(v)
	}
	if err := persist(ctx, "waiting for PV "+v.pv+" to go", gone); err != nil {
		return v.place, err
	}
	return v.place, s.verify(v)
}

// tryRestore takes up from wherever an earlier try was cut short, as the command's messages tell an admin to.
func (s *soak) tryRestore(ctx context.Context, l *life, from place, claim string) error {
	if _, err := s.claims().Get(ctx, claim, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	if err := s.deleteUnclaimedPV(ctx, claim); err != nil {
		return err
	}
	from, err := s.locate(from, claim)
	if err != nil {
		return err
	}
	args := []string{
		"restore", from.dir, "--namespace", s.Namespace, "--claim", claim,
		"--class", s.classes[l.restoreClass()], "--size", expandedSize,
	}
	if from.node != "" {
		args = append(args, "--node", from.node)
	}
	_, err = s.admin(ctx, l, args...)
	return err
}

// deleteUnclaimedPV succeeds once no PV waits for the claim.
func (s *soak) deleteUnclaimedPV(ctx context.Context, claim string) error {
	pvs, err := s.pvs().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, pv := range pvs.Items {
		if ref := pv.Spec.ClaimRef; ref != nil && ref.Namespace == s.Namespace && ref.Name == claim && pv.Status.Phase != corev1.VolumeBound {
			return kit.Gone(nil, s.pvs().Delete(ctx, pv.Name, metav1.DeleteOptions{}))
		}
	}
	return nil
}

// locate finds the data at its old place or, if an earlier try has moved the archive, in the directory named after the claim.
func (s *soak) locate(from place, claim string) (place, error) {
	if s.exists(from) {
		return from, nil
	}
	base := s.baseOf(from)
	entries, err := s.readDir(base)
	if err != nil {
		return from, err
	}
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), "_"+claim) {
			return base.join(entry.Name()), nil
		}
	}
	return from, fmt.Errorf("the data is neither there nor in a directory of %s that is named after claim %s", base, claim)
}
