package nodeloss

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/storageclass"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

const (
	// remindEvery keeps a warning visible, since events expire after an hour.
	remindEvery = 30 * time.Minute
	// lookForPodEvery is the wait for a Pending pod, which no cache of ours shows.
	lookForPodEvery = 10 * time.Second
)

// Claims warns the claims of lost nodes, and gives them up where their class and the admin both allow it.
type Claims struct {
	loop.Env
	Absence       *Absence
	AllowRecreate bool

	queue  loop.Queue
	warned map[string]time.Time
}

// Run works until ctx ends.
func (c *Claims) Run(ctx context.Context) {
	c.queue, c.warned = loop.NewQueue(c.Log), map[string]time.Time{}
	c.Cache.Volumes.OnChange(func(change kube.Change[*corev1.PersistentVolume]) {
		c.queue.Add(cmp.Or(change.Object.Annotations[volume.AnnOf], change.Object.Name))
	})
	c.Cache.Nodes.OnChange(func(change kube.Change[*corev1.Node]) {
		if change.Gone {
			for _, pv := range c.Cache.Volumes.Near(change.Object) {
				c.queue.Add(pv.Name)
			}
		}
	})
	c.queue.Run(ctx, 1, c.check)
}

func (c *Claims) check(ctx context.Context, name string) error {
	v, claim, lost := c.stranded(name)
	if !lost {
		delete(c.warned, name)
		return nil
	}
	if remaining := c.Absence.Remaining(v.Node); remaining > 0 {
		c.queue.AddAfter(name, remaining)
		return nil
	}
	standbyNode := c.standbyNodeOf(name)
	// A standby has the data, which a new claim would not.
	asks := c.asksForRecreate(v.Class) && standbyNode == ""
	if time.Since(c.warned[name]) >= remindEvery {
		if err := c.Absence.Confirm(ctx, v.Node); err != nil {
			return err
		}
		c.warned[name] = time.Now()
		c.Events.Warn(claim, events.NodeLost, c.advice(v, asks, standbyNode))
	}
	if !asks || !c.AllowRecreate {
		// The class may be replaced by one that asks. Looking costs no API call.
		c.queue.AddAfter(name, time.Minute)
		return nil
	}
	c.queue.AddAfter(name, lookForPodEvery)
	return c.recreate(ctx, v, claim)
}

// stranded returns a PV's volume and claim if it is ours, bound, and on a node that is missing.
func (c *Claims) stranded(name string) (volume.Volume, *corev1.PersistentVolumeClaim, bool) {
	pv, ok := c.Cache.OurVolume(name)
	if !ok || pv.Status.Phase != corev1.VolumeBound {
		return volume.Volume{}, nil, false
	}
	v := volume.FromPV(pv)
	claim, ok := c.Cache.Claim(v.Claim)
	if _, moving := c.Cache.MoveOf(name); !ok || v.Shared || moving || volume.Fenced(pv) {
		return v, nil, false
	}
	_, err := c.Cache.Nodes.Locate(v.Node)
	return v, claim, errors.Is(err, kube.ErrNodeGone)
}

func (c *Claims) asksForRecreate(className string) bool {
	sc, ok := c.Cache.Classes.Get(className)
	if !ok {
		return false
	}
	parsed, err := storageclass.Parse(sc)
	return err == nil && parsed.RecreateOnNodeLoss
}

// standbyNodeOf returns the node that has a PV's standby, or "" if there is none or that is gone too.
func (c *Claims) standbyNodeOf(name string) string {
	pv, ok := c.Cache.Volumes.Get(name)
	if !ok {
		return ""
	}
	standby, _ := volume.StandbyOf(pv)
	if _, exists := c.Cache.Nodes.Get(standby.Copy.Node.Name); !exists || !standby.Prepared {
		return ""
	}
	return standby.Copy.Node.Name
}

func (c *Claims) advice(v volume.Volume, asks bool, standbyNode string) string {
	text := fmt.Sprintf("node %s, which holds this claim's data at %s, has been gone for %s. ", v.Node, v.Path, c.Absence.Grace)
	if standbyNode != "" {
		return text + fmt.Sprintf("It has a standby on %s, and `kubectl local-path failover %s -n %s` uses that", standbyNode, v.Claim.Name, v.Claim.Namespace)
	}
	if asks && c.AllowRecreate {
		return text + "As the class has onNodeLoss: recreate, the claim is deleted once a Pending pod needs it"
	}
	text += fmt.Sprintf("To keep the data, bring its disk back on a node with the label %s, or look for another copy with `kubectl local-path copies %s -n %s`. "+
		"To start afresh, delete the claim and then its pod, with --force if that stays", v.Node.Label(), v.Claim.Name, v.Claim.Namespace)
	if asks {
		text += ". The class has onNodeLoss: recreate, but the controller was started without --allow-recreate (ALLOW_RECREATE)"
	}
	return text
}

// recreate deletes the claim before its pods, so that their replacements cannot take it up again.
func (c *Claims) recreate(ctx context.Context, v volume.Volume, claim *corev1.PersistentVolumeClaim) error {
	pods := c.Client.CoreV1().Pods(claim.Namespace)
	live, err := kube.LivePods(ctx, c.Client, claim.Namespace)
	if err != nil {
		return fmt.Errorf("claim %s: %w", v.Claim, err)
	}
	users := slices.DeleteFunc(live, func(pod corev1.Pod) bool { return !kube.Uses(&pod, v.Claim) })
	if len(users) == 0 || slices.ContainsFunc(users, func(pod corev1.Pod) bool { return pod.Status.Phase != corev1.PodPending }) {
		return nil
	}
	if err := c.Absence.Confirm(ctx, v.Node); err != nil {
		return err
	}
	err = c.Client.CoreV1().PersistentVolumeClaims(claim.Namespace).Delete(ctx, claim.Name, *metav1.NewPreconditionDeleteOptions(string(claim.UID)))
	if err != nil {
		return kube.IgnoreStale(err)
	}
	c.Events.Warn(claim, events.ClaimRecreated, fmt.Sprintf("deleted the claim and its Pending pod, since node %s is gone and class %s has onNodeLoss: recreate", v.Node, v.Class))
	for _, pod := range users {
		err = errors.Join(err, kube.IgnoreStale(pods.Delete(ctx, pod.Name, *metav1.NewPreconditionDeleteOptions(string(pod.UID)))))
	}
	return err
}
