package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilrand "k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/creating"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/ownership/placement"
)

const (
	scratchPrefix = "backup-drill-"
	// reservePercent of a disk stays free. Below that, the kubelet's defaults begin to evict pods.
	reservePercent = 15
	// wipeWithin bounds the wait for the controller to remove a scratch volume.
	wipeWithin = 15 * time.Minute
)

// Pod is the one that a command runs in. It is zero outside a cluster.
type Pod struct {
	Name string
	UID  types.UID
}

// Scratch is the plan for a claim that holds restored data only until that has been checked.
//
// Unlike an import's, its PV is there before its directory, and has the policy Delete. So however the command ends,
// deleting the claim has the controller remove the data. The claim goes with the command's pod, and SweepScratch removes any other.
type Scratch struct{ plan *Import }

// PlanScratch chooses a place in the session's namespace for so much data of a class. It changes nothing.
func PlanScratch(ctx context.Context, s *admin.Session, className string, dataBytes int64, owner Pod) (Scratch, error) {
	class, err := chooseClass(ctx, s, className)
	if err != nil {
		return Scratch{}, err
	}
	// The directory is its own, is wiped, and leaves no limit behind.
	class.PathPattern, class.Choices = "", volume.Choices{RequireBase: class.RequireBase, RequireRoom: class.RequireRoom}
	// The node writes no more than this. The margin covers another filesystem's overhead, and keeps alerts for full volumes quiet.
	const mebibyte = 1 << 20
	size := *resource.NewQuantity((dataBytes/mebibyte*3/2+16)*mebibyte, resource.BinarySI)
	d := draft{bound: bound{size: size}, recorded: volume.Recorded{
		PVOptions: volume.PVOptions{Capacity: size, ReclaimPolicy: corev1.PersistentVolumeReclaimDelete}, Class: class.Name,
		Labels:      map[string]string{volume.LabelScratch: string(owner.UID), volume.LabelBackup: volume.BackupOff},
		Annotations: map[string]string{volume.AnnSchedule: "none", volume.AnnStandby: "off"},
	}}
	name := volume.Claim{Namespace: s.Namespace, Name: scratchPrefix + utilrand.String(8)}
	if d.Request, err = newRequest(s, name, d.recorded, class); err != nil {
		return Scratch{}, err
	}
	v, err := placeScratch(ctx, s, d.Request)
	if err != nil {
		return Scratch{}, err
	}
	plan, err := d.at(v, s.Provisioner)
	if err != nil {
		return Scratch{}, err
	}
	plan.DataBytes = dataBytes
	metav1.SetMetaDataLabel(&plan.PV.ObjectMeta, volume.LabelScratch, string(owner.UID))
	if owner.UID != "" {
		plan.Claim.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: owner.Name, UID: owner.UID, Controller: new(true)}}
	}
	return Scratch{plan}, nil
}

// placeScratch goes by the bytes that are free, since the requests of most clusters add up to more than their disks.
func placeScratch(ctx context.Context, s *admin.Session, request creating.Request) (volume.Volume, error) {
	inv, err := s.ListHolders(ctx)
	if err != nil {
		return volume.Volume{}, err
	}
	sites, err := request.Sites(inv.Cache, nil)
	if err != nil {
		return volume.Volume{}, err
	}
	disks := placement.New(inv, s, s.Logger())
	var refusals []error
	for len(sites) > 0 {
		v, done, err := request.Place(ctx, disks, sites, creating.Space{})
		if err != nil {
			return v, err
		}
		done()
		i := slices.IndexFunc(sites, func(site placement.Site) bool { return v.Shared || site.Node.Name == v.Node.Name })
		err = checkReserve(ctx, disks, placement.Site{Node: sites[i].Node, Bases: []string{v.Base}}, v)
		if err == nil {
			return v, checkUnused(ctx, s, v)
		}
		refusals, sites = append(refusals, err), slices.Delete(sites, i, i+1)
	}
	return volume.Volume{}, errors.Join(refusals...)
}

func checkReserve(ctx context.Context, disks *placement.Placer, site placement.Site, v volume.Volume) error {
	if err := disks.Measure(ctx, site); err != nil {
		return err
	}
	free := disks.Free(v)
	where := v.Base + " on " + admin.SiteName(v.Node.Name)
	if free == nil {
		return fmt.Errorf("the free space of %s is not known", where)
	}
	if *free-v.Bytes < disks.LargestDisk(site)/100*reservePercent {
		return fmt.Errorf("a scratch claim of %s would leave less than %d%% free of %s, which has %s free", admin.Size(v.Bytes), reservePercent, where, admin.Size(*free))
	}
	return nil
}

// Name is that of the claim.
func (c Scratch) Name() string { return c.plan.Claim.Name }

// Fill makes the claim, and then gives it one claim's part of an export.
func (c Scratch) Fill(ctx context.Context, s *admin.Session, tar io.Reader, meter Meter) error {
	if err := c.plan.Binding.Bind(ctx, s); err != nil {
		return err
	}
	guard := &task.Guard{Confirm: func(ctx context.Context) error {
		pv, err := s.Client.CoreV1().PersistentVolumes().Get(ctx, c.plan.PV.Name, metav1.GetOptions{})
		if err == nil && pv.Status.Phase == corev1.VolumeReleased {
			err = errors.New("someone has deleted the scratch claim")
		}
		return err
	}}
	_, err := c.plan.send(ctx, s, tar, meter, guard)
	return err
}

// SweepScratch removes the scratch claims of the session's namespace, and waits until their data is gone.
// It spares those of another job that still runs.
func SweepScratch(ctx context.Context, s *admin.Session, self Pod) error {
	pods, err := kube.LivePods(ctx, s.Client, s.Namespace)
	if err != nil {
		return err
	}
	pvs, err := s.Client.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{LabelSelector: volume.LabelScratch})
	if err != nil {
		return err
	}
	var failures []error
	for _, pv := range pvs.Items {
		claim, owner := volume.FromPV(&pv).Claim, types.UID(pv.Labels[volume.LabelScratch])
		inUse := owner != self.UID && slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.UID == owner })
		if inUse || !volume.MadeBy(&pv, s.Provisioner) || claim.Namespace != s.Namespace || !strings.HasPrefix(claim.Name, scratchPrefix) {
			continue
		}
		if err := removeScratch(ctx, s, &pv); err != nil {
			failures = append(failures, fmt.Errorf("removing scratch claim %s: %w", claim, err))
		}
	}
	return errors.Join(failures...)
}

func removeScratch(ctx context.Context, s *admin.Session, pv *corev1.PersistentVolume) error {
	pvs := s.Client.CoreV1().PersistentVolumes()
	if pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		patch := kube.Fields{"spec": kube.Fields{"persistentVolumeReclaimPolicy": corev1.PersistentVolumeReclaimDelete}}
		if err := kube.Patch(ctx, pvs.Patch, pv.Name, patch); err != nil {
			return kube.IgnoreNotFound(err)
		}
	}
	err := s.Client.CoreV1().PersistentVolumeClaims(s.Namespace).Delete(ctx, pv.Spec.ClaimRef.Name, metav1.DeleteOptions{})
	if kube.IgnoreNotFound(err) != nil {
		return err
	}
	if pv.Spec.ClaimRef.UID == "" {
		// It was never bound, so it has no directory, and Kubernetes would never release it.
		return kube.DropVolume(ctx, s.Client, pv.Name)
	}
	done := s.Busy(func() string { return "waiting for the controller to remove PV " + pv.Name })
	defer done()
	err = wait.PollUntilContextTimeout(ctx, 250*time.Millisecond, wipeWithin, true, func(ctx context.Context) (bool, error) {
		_, err := pvs.Get(ctx, pv.Name, metav1.GetOptions{})
		return err != nil, kube.IgnoreNotFound(err)
	})
	if err != nil {
		return fmt.Errorf("PV %s is still there, and its events say why: %w", pv.Name, err)
	}
	return nil
}
