//go:build soak

package soak

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	record "local-path-provisioner/internal/api/volume"
	"local-path-provisioner/test/kit"
)

// audit compares the cluster with the disks, once the controller has caught up.
func (s *soak) audit() {
	s.report(persist(s.Ctx, "waiting for the controller to catch up", s.compareObjects))
	s.report(persist(s.Ctx, "waiting for the standbys to catch up", s.findStandbys))
	s.awaitSubvolumesFreed()
	s.report(s.eachKept(s.verify))
	s.report(s.verifySnapshots())
	s.report(s.checkPurged())
	formerStandbys := s.formerStandbys()
	excusedDirs := s.auditDirectories(formerStandbys)
	s.auditLimits(slices.Concat(excusedDirs, formerStandbys))
	excusedFiles := s.auditMetadataLeftovers()
	s.report(s.eachKept(s.checkHasMetadata))
	s.report(s.checkStandings())
	s.auditRootDisks()

	var live, standbys, archives, purged, retries, snapshots, unremoved int
	for _, l := range s.lives {
		standbys += len(l.standbys)
		snapshots, unremoved = snapshots+len(l.snapshots), unremoved+len(l.unremoved)
		live, archives, purged, retries = live+len(l.live), archives+len(l.archives), purged+len(l.purged), retries+len(l.commandFailures)
	}
	s.T.Logf("%d volumes and %d lives in cohorts, %d faults, %d changes of leader, %d repeated commands: checked %d live volumes, %d standbys, %d snapshots, %d kept archives and %d purged ones",
		*volumes, s.cohortLives, *faults, len(s.history.allHandovers()), retries, live, standbys, snapshots, archives, purged)
	s.T.Logf("excused %d empty directories, %d metadata files, %d snapshots that were deleted while their disk was missing, and %d standbys that were given up while their disk or node was",
		len(excusedDirs), excusedFiles, unremoved, len(formerStandbys))
	if !s.T.Failed() {
		s.T.Log("no data is lost, and nothing else is left over")
	}
}

// eachKept checks every live volume, standby and kept archive.
func (s *soak) eachKept(check func(volume) error) error {
	var problems []error
	for _, l := range s.lives {
		for _, v := range slices.Concat(l.live, l.standbys, l.archives) {
			problems = append(problems, l.blame(check(v)))
		}
	}
	return errors.Join(problems...)
}

func (s *soak) checkPurged() error {
	var problems []error
	for _, l := range s.lives {
		for _, v := range l.purged {
			problems = append(problems, l.blame(kit.Expect(!s.exists(v.place), "the archive %s was not purged", v.place)))
		}
	}
	return errors.Join(problems...)
}

// compareObjects wants exactly the PVs of the live volumes and of the archives that await their purge, no other claim or VolumeSnapshot, and no helper pod.
func (s *soak) compareObjects() error {
	pvs, claims, err := s.listObjects()
	if err != nil {
		return err
	}
	problems := []error{s.compareSnapshotObjects()}
	for _, l := range s.lives {
		for _, v := range l.live {
			problems = append(problems, l.blame(checkBound(v, pvs[v.pv], claims[v.claim])), l.blame(checkStandbyRecord(v, pvs[v.pv], claims[v.claim])))
			delete(pvs, v.pv)
			delete(claims, v.claim)
		}
		if l.class.ending != archiveForADay {
			continue
		}
		for _, v := range l.archives {
			problems = append(problems, l.blame(checkAwaitsPurge(v, pvs["archive-"+v.pv])))
			delete(pvs, "archive-"+v.pv)
		}
	}
	for name, pv := range pvs {
		problems = append(problems, s.lifeOf(name).blame(fmt.Errorf("PV %s of claim %s is left over, and is %s", name, record.FromPV(pv).Claim, pv.Status.Phase)))
	}
	for name, claim := range claims {
		problems = append(problems, s.lifeOf(pvNameOf(claim)).blame(fmt.Errorf("claim %s is left over, and is %s", name, claim.Status.Phase)))
	}
	pods, err := s.Client.CoreV1().Pods(s.System).List(s.Ctx, metav1.ListOptions{LabelSelector: kit.ActionLabel})
	if err != nil {
		return err
	}
	for _, mark := range s.marks() {
		problems = append(problems, fmt.Errorf("the mark %s is left over", mark))
	}
	for _, pod := range pods.Items {
		problems = append(problems, s.lifeOf(pod.Name).blame(fmt.Errorf("helper pod %s is left over, and is %s", pod.Name, pod.Status.Phase)))
	}
	return errors.Join(problems...)
}

func (s *soak) listObjects() (map[string]*corev1.PersistentVolume, map[string]*corev1.PersistentVolumeClaim, error) {
	pvList, pvErr := s.pvs().List(s.Ctx, metav1.ListOptions{})
	claimList, claimErr := s.claims().List(s.Ctx, metav1.ListOptions{})
	if err := errors.Join(pvErr, claimErr); err != nil {
		return nil, nil, err
	}
	pvs, claims := map[string]*corev1.PersistentVolume{}, map[string]*corev1.PersistentVolumeClaim{}
	for _, pv := range pvList.Items {
		if pv.Annotations["pv.kubernetes.io/provisioned-by"] == s.Provisioner {
			pvs[pv.Name] = &pv
		}
	}
	for _, claim := range claimList.Items {
		claims[claim.Name] = &claim
	}
	return pvs, claims, nil
}

func checkBound(v volume, pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) error {
	switch {
	case pv == nil || claim == nil:
		return fmt.Errorf("PV %s or its claim %s is gone", v.pv, v.claim)
	case pv.Status.Phase != corev1.VolumeBound || claim.Status.Phase != corev1.ClaimBound || claim.Spec.VolumeName != v.pv:
		return fmt.Errorf("PV %s is %s, and claim %s is %s with PV %q", v.pv, pv.Status.Phase, v.claim, claim.Status.Phase, claim.Spec.VolumeName)
	case kit.DirOf(pv) != v.dir || v.node != "" && kit.NodeOf(pv) != v.node:
		return fmt.Errorf("PV %s names %s on %s, and its newest data is at %s", v.pv, kit.DirOf(pv), kit.NodeOf(pv), v.place)
	case record.Fenced(pv) || pv.Annotations[record.AnnDiskState] != "":
		return fmt.Errorf("PV %s has the affinity %v and the disk state %q", v.pv, pv.Spec.NodeAffinity, pv.Annotations[record.AnnDiskState])
	}
	pvSize, claimSize := pv.Spec.Capacity.Storage().String(), claim.Status.Capacity.Storage().String()
	return kit.Expect(pvSize == v.size && claimSize == v.size && len(claim.Status.Conditions) == 0,
		"claim %s asked for %s, but has %s and the conditions %v, and its PV has %s", v.claim, v.size, claimSize, claim.Status.Conditions, pvSize)
}

func checkAwaitsPurge(v volume, pv *corev1.PersistentVolume) error {
	if pv == nil {
		return fmt.Errorf("no PV stands for the archive %s", v.place)
	}
	if ref := pv.Spec.ClaimRef; ref.Name == v.claim || pv.Labels["velero.io/exclude-from-backup"] != "true" {
		return fmt.Errorf("PV %s could pass for the volume: it refers to claim %s, and has the labels %v", pv.Name, ref.Name, pv.Labels)
	}
	policy := pv.Spec.PersistentVolumeReclaimPolicy
	return kit.Expect(pv.Status.Phase == corev1.VolumeReleased && policy == corev1.PersistentVolumeReclaimRetain && kit.DirOf(pv) == v.dir,
		"PV %s should keep %s, but is %s with the policy %s and the path %s", pv.Name, v.dir, pv.Status.Phase, policy, kit.DirOf(pv))
}
