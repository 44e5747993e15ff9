//go:build soak

package soak

import (
	"context"
	"fmt"
	"math/rand/v2"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	record "local-path-provisioner/internal/api/volume"
	"local-path-provisioner/test/kit"
)

var (
	oneBase         = class{storage: cloneBase}
	oneBaseHostPath = class{storage: cloneBase, hostPath: true}
	oneBaseArchived = class{storage: cloneBase, ending: archiveForADay}
)

// etcdParts do, after the restore, what the runbook tells an admin to. Their names say what the backup knows.
var etcdParts = []part{
	{name: "before its move", class: oneBaseHostPath, script: script{
		prepare: {create, fill},
		during:  {askForMove, finishMove, rewrite, purge, awaitPurged},
		after:   {catchUp, keep, expectPurge},
	}},
	{name: "copying", class: oneBaseHostPath, away: true, script: script{
		prepare: {create, bulk, fill, holdCopy},
		during:  {hurry, finishMove, rewrite},
		after:   {catchUp, keep, settleArchive},
	}},
	{name: "fenced", class: oneBase, script: script{
		prepare: {create, fill, holdMove},
		during:  {endPod, finishMove, rewrite},
		after:   {endPod, catchUp, keep, settleArchive},
	}},
	{name: "late in its move", class: oneBase, away: true, script: script{
		prepare:  {create, fill, holdMove},
		approach: {endPod, nearSwitch},
		during:   {finishMove, rewrite},
		after:    {catchUp, keep, settleArchive},
	}},
	{name: "before its rollback and its snapshot's deletion", class: oneBase, script: script{
		prepare: {create, fill, takeSnapshot},
		during:  {rollBack, rewrite, purge, discardSnapshot, awaitPurged},
		after:   {giveUpSnapshot, catchUp, keep, expectPurge},
	}},
	{name: "before its snapshot", class: oneBase, away: true, script: script{
		prepare: {create, fill},
		during:  {takeSnapshot, rewrite},
		after:   {restoreSnapshots, keepSnapshot, keep},
	}},
	{name: "before its switch-over", class: oneBase, script: script{
		prepare: {create, fill, gainStandby},
		during:  {switchOver, rewrite, awaitOldDirectorySynced},
		after:   {catchUp, notePromotion, oldCopyIsRetired, keep},
	}},
	{name: "before its standby", class: oneBase, away: true, script: script{
		prepare: {create, fill},
		during:  {gainStandby},
		after:   {rewrite, regainStandby, keep},
	}},
	{name: "being made", class: oneBase, script: script{
		launch: {create},
		during: {fill},
		after:  {keep},
	}},
	{name: "being cloned", class: oneBase, away: true, script: script{
		prepare: {create, fill, keep},
		launch:  {askForClone},
		during:  {followClone, rewrite},
		after:   {keep},
	}},
	{name: "not yet made", class: oneBase, away: true, script: script{
		during: {create, fill},
		after:  {restoreForgotten, keep},
	}},
	{name: "before its directory went to a new volume", class: class{storage: cloneBase, byName: true}, script: script{
		prepare: {create, fill},
		during:  {discard, awaitDeleted, renew, create, fill},
		after:   {deleteAgain, restoreForgotten, keep},
	}},
	{name: "being deleted", class: oneBase, away: true, script: script{
		prepare: {create, fill},
		launch:  {discard},
		during:  {awaitDeleted},
		after:   {awaitDeleted},
	}},
	{name: "before it was archived", class: oneBaseArchived, script: script{
		prepare: {create, fill},
		during:  {discard, awaitArchived},
		after:   {deleteAgain, keepArchive},
	}},
	{name: "being purged", class: oneBaseArchived, away: true, script: script{
		prepare: {create, fill, discard, awaitArchived},
		launch:  {purge},
		during:  {awaitPurged},
		after:   {awaitPurged, expectPurge},
	}},
}

// restoreEtcd holds the churn, whose workers could not tell what the cluster has forgotten.
func (s *soak) restoreEtcd(ctx context.Context, random *rand.Rand) (outcome string, err error) {
	err = s.withChurnHeld(ctx, func() error {
		s.awaitLeader()
		c, moves, err := s.muster(ctx, random, pick(random, nodes...), etcdParts)
		if err != nil {
			return err
		}
		s.SaveEtcd()
		if err := c.play(ctx, during); err != nil {
			return err
		}
		s.RestoreEtcd()
		outcome = "restored etcd to a backup with " + moves
		return c.play(ctx, after)
	})
	return outcome, err
}

// catchUp awaits the controller's verdict on a volume that was moved or rolled back after the backup. A move that was about
// to switch may end by itself. Otherwise the controller must say that the disks are ahead.
func catchUp(ctx context.Context, m *member) error {
	var outdated bool
	err := persist(ctx, "waiting for the controller's verdict", func() error {
		if err := kit.Gone(m.s.pvs().Get(ctx, record.MovePVName(m.newest.pv), metav1.GetOptions{})); err != nil {
			return fmt.Errorf("the record of its move: %w", err)
		}
		pv, err := m.s.pvs().Get(ctx, m.newest.pv, metav1.GetOptions{})
		if err != nil {
			return err
		}
		state := record.DiskStateOf(pv)
		outdated = state == record.Outdated
		named := place{kit.NodeOf(pv), kit.DirOf(pv)}
		return kit.Expect(outdated || named == m.newest.place, "its PV names %s, with the disk state %q", named, state)
	})
	if err != nil || !outdated {
		return err
	}
	if err := m.s.awaitWarning(ctx, m.claim, "DisksAhead"); err != nil {
		return err
	}
	return m.promoteBest(ctx, m.newest.place)
}

// settleArchive accounts for the directory that a move has left. If the cluster has forgotten it, it stays for ever.
func settleArchive(ctx context.Context, m *member) error {
	if err := m.s.awaitPVGone(ctx, m.former.pv); err != nil {
		return err
	}
	switch _, err := m.s.pvs().Get(ctx, record.ArchivePVName(m.former.pv), metav1.GetOptions{}); {
	case apierrors.IsNotFound(err):
		return keepArchive(ctx, m)
	case err != nil:
		return err
	}
	m.purged = append(m.purged, m.former)
	return purge(ctx, m)
}

// deleteAgain deletes a claim that the backup has brought back, once the controller has said that its data is gone.
func deleteAgain(ctx context.Context, m *member) error {
	if err := m.s.awaitWarning(ctx, m.claim, "VolumeMissing"); err != nil {
		return err
	}
	if err := m.s.remove(ctx, m.claim); err != nil {
		return err
	}
	return awaitDeleted(ctx, m)
}

// restoreForgotten takes the claim's name, class and size from the disk.
func restoreForgotten(ctx context.Context, m *member) error {
	_, err := m.s.admin(ctx, m.life, "restore", m.newest.dir, "--node", m.newest.node, "--reclaim-policy", "recorded")
	return err
}
