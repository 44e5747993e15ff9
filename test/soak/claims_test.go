//go:build soak

package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"local-path-provisioner/test/kit"
)

// fate is how a volume's life ends.
type fate int

const (
	kept fate = iota
	deleted
	deletedPVFirst
	// abandoned claims are deleted without waiting for them to bind.
	abandoned
)

type plan struct {
	node, class string
	fate        fate
	delay       time.Duration
	// byPod has a pod write the data. The others are written from the node, which costs no pod start.
	byPod bool
	data  string
}

func (s *soak) newPlan(random *rand.Rand) plan {
	return plan{
		node:  pick(random, kit.Node1, kit.Node2),
		class: pick(random, s.Class, s.Class, s.patternClass, s.hostPathClass),
		fate:  pick(random, kept, kept, kept, kept, deleted, deleted, deleted, deleted, deletedPVFirst, abandoned),
		delay: randomDelay(random),
		byPod: random.IntN(20) == 0,
		data:  fmt.Sprintf("%016x%016x", random.Uint64(), random.Uint64()),
	}
}

// volume is a bound claim that holds data.
type volume struct{ pv, node, dir, data string }

func (v volume) file() string { return kit.DiskPath(v.node, path.Join(v.dir, "data")) }

func (v volume) verify() error {
	content, err := os.ReadFile(v.file())
	if err != nil {
		return fmt.Errorf("%s has lost its data: %w", v.pv, err)
	}
	return kit.Expect(string(content) == v.data, "%s has lost its data: %s holds %q, not %q", v.pv, v.file(), content, v.data)
}

// work uses a deleted claim's name again at once, so that under the path pattern a new volume meets the old one's teardown.
func (s *soak) work(ctx context.Context, worker int, plans <-chan plan) error {
	for keptSoFar := 0; ; s.finished.Add(1) {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case p, ok := <-plans:
			if !ok {
				return nil
			}
			name := fmt.Sprintf("claim-%d-%d", worker, keptSoFar)
			if err := s.follow(ctx, name, p); err != nil {
				return fmt.Errorf("%s on %s: %w", name, p.node, err)
			}
			if p.fate == kept {
				keptSoFar++
			}
		}
	}
}

func (s *soak) follow(ctx context.Context, name string, p plan) error {
	if err := s.create(ctx, name, p); err != nil {
		return err
	}
	if p.fate == abandoned {
		time.Sleep(p.delay)
		return s.remove(ctx, name)
	}
	v, err := s.fill(ctx, name, p)
	if err != nil {
		return err
	}
	if p.fate == kept {
		s.live.Store(name, v)
		return nil
	}
	if p.fate == deletedPVFirst {
		err := persist(ctx, "deleting the PV", func() error { return s.Client.CoreV1().PersistentVolumes().Delete(ctx, v.pv, metav1.DeleteOptions{}) })
		if err != nil {
			return err
		}
	}
	time.Sleep(p.delay)
	return errors.Join(v.verify(), s.remove(ctx, name))
}

// persist repeats a step through API outages and slow recoveries.
func persist(ctx context.Context, what string, step func() error) error {
	var last error
	err := wait.PollUntilContextTimeout(ctx, 500*time.Millisecond, 5*time.Minute, true, func(context.Context) (bool, error) {
		last = step()
		return last == nil, nil
	})
	if err != nil {
		return fmt.Errorf("%s: %w", what, errors.Join(err, last))
	}
	return nil
}

func (s *soak) create(ctx context.Context, name string, p plan) error {
	claim := s.NewClaim(name, kit.On(p.node), kit.OfClass(p.class))
	return persist(ctx, "creating the claim", func() error {
		_, err := s.Client.CoreV1().PersistentVolumeClaims(s.Namespace).Create(ctx, claim, metav1.CreateOptions{})
		if apierrors.IsAlreadyExists(err) {
			return nil
		}
		return err
	})
}

// fill awaits the volume, sees that it starts empty, and writes to it.
func (s *soak) fill(ctx context.Context, name string, p plan) (volume, error) {
	var pv *corev1.PersistentVolume
	err := persist(ctx, "waiting for it to bind", func() error {
		claim, err := s.Client.CoreV1().PersistentVolumeClaims(s.Namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if claim.Status.Phase != corev1.ClaimBound {
			return fmt.Errorf("it is %s", claim.Status.Phase)
		}
		pv, err = s.Client.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
		return err
	})
	if err != nil {
		return volume{}, err
	}
	v := volume{pv: pv.Name, node: p.node, dir: kit.DirOf(pv), data: p.data}
	entries, err := os.ReadDir(kit.DiskPath(v.node, v.dir))
	if err != nil {
		return v, fmt.Errorf("%s is bound without a directory: %w", v.pv, err)
	}
	if len(entries) > 0 {
		return v, fmt.Errorf("%s did not start empty: %s holds %v", v.pv, v.dir, entries)
	}
	if p.byPod {
		return v, s.writeByPod(ctx, name, v)
	}
	return v, os.WriteFile(v.file(), []byte(v.data), 0o644)
}

func (s *soak) writeByPod(ctx context.Context, claim string, v volume) error {
	pods := s.Client.CoreV1().Pods(s.Namespace)
	// The rename keeps the file whole, should a power cut make the pod run twice.
	pod := s.NewPod(v.pv, claim, "[ -e /data/data ] || { printf "+v.data+" >/data/new; mv /data/new /data/data; }")
	pod.Spec.RestartPolicy = corev1.RestartPolicyOnFailure
	err := persist(ctx, "writing from a pod", func() error {
		current, err := pods.Get(ctx, pod.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			current, err = pods.Create(ctx, pod, metav1.CreateOptions{})
		}
		if err != nil {
			return err
		}
		return kit.Expect(current.Status.Phase == corev1.PodSucceeded, "the pod is %s %s", current.Status.Phase, current.Status.Message)
	})
	if err != nil {
		return err
	}
	return persist(ctx, "deleting the pod", func() error { return kit.Gone(nil, pods.Delete(ctx, pod.Name, metav1.DeleteOptions{})) })
}

// remove deletes a claim and awaits its end, but not its PV's.
func (s *soak) remove(ctx context.Context, name string) error {
	return persist(ctx, "deleting the claim", func() error {
		return kit.Gone(nil, s.Client.CoreV1().PersistentVolumeClaims(s.Namespace).Delete(ctx, name, metav1.DeleteOptions{}))
	})
}
