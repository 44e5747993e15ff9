//go:build soak

package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
)

var (
	limited = class{storage: btrfs}
	// chartDefault has the kubelet make an empty directory in place of a missing one.
	chartDefault = class{storage: unguarded, hostPath: true}
)

// missingDiskParts cannot read the btrfs disk of the fault's node during that fault. Those on ext4 meet only its power cut.
var missingDiskParts = []part{
	{name: "moving off the disk", class: chartDefault, script: script{
		prepare: {create, fill, holdMove},
		during:  {endPod, moveStumbles, cancelMove, targetIsKept},
		after:   {keep},
	}},
	{name: "moving onto the disk", class: limited, away: true, script: script{
		prepare: {create, fill, holdMove},
		during:  {endPod, moveStumbles},
		after:   {finishMove, purge, expectPurge, keep},
	}},
	{name: "moved and cloned while its disk is missing", class: chartDefault, script: script{
		prepare: {create, fill},
		during:  {warned("VolumeMissing"), mount, askForMove, moveStumbles, cancelMove, askForClone, cloneFails},
		after:   {keep, followClone, keep},
	}},
	// It ends without a standby, which a later fault would have made again on a root disk.
	{name: "empty beside its standby while its disk is missing", class: chartDefault, script: script{
		prepare: {create, fill, gainStandby},
		during:  {warned("VolumeMissing"), mount, standbyIsKept},
		after:   {standbyIsKept, syncEvery(never), keep},
	}},
	{name: "written while its standby's disk is missing", class: limited, away: true, script: script{
		prepare: {create, fill, gainStandby},
		during:  {rewrite},
		after:   {keep},
	}},
	{name: "old copy due while its disk is missing", class: limited, away: true, script: script{
		prepare: {create, fill, askForMove, finishMove, rewrite},
		during:  {purge, archiveIsKept},
		after:   {keep, expectPurge},
	}},
	{name: "deleted while its disk is missing", class: limited, script: script{
		prepare: {create, fill},
		during:  {giveUp},
	}},
	{name: "being made on the disk", class: limited, script: script{
		launch: {create},
		after:  {fill, keep},
	}},
	{name: "late in a move to the node", class: oneBase, away: true, script: script{
		prepare:  {create, fill, holdMove},
		approach: {endPod, nearSwitch},
		after:    {finishMove, purge, expectPurge, keep},
	}},
	{name: "being cloned to the node", class: oneBase, away: true, script: script{
		prepare: {create, fill, keep},
		launch:  {askForClone},
		after:   {followClone, keep},
	}},
}

// bootWithoutDisk cuts a node's power, and boots it without its btrfs disk. The churn goes on.
func (s *soak) bootWithoutDisk(ctx context.Context, random *rand.Rand) (string, error) {
	node := pick(random, nodes...)
	s.awaitLeader()
	c, moves, err := s.muster(ctx, random, node, missingDiskParts)
	if err != nil {
		return "", err
	}
	missing := s.diskOf(place{node, s.btrfsDisk()})
	giveBack := withhold(missing)
	defer giveBack()
	s.reboot(node, missing, missing.Detach)
	err = c.play(ctx, during)
	missing.Attach()
	missing.absences.Add(1)
	giveBack()
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("cut the power of %s under %s, and booted it without its btrfs disk", node, moves), c.play(ctx, after)
}
