//go:build soak

package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
)

var (
	onDoomed         = class{storage: doomed}
	onDoomedHostPath = class{storage: doomed, hostPath: true}
)

// lossParts are the only volumes on the doomed disk. All that survive end on the other node, so a later loss takes only standbys.
var lossParts = []part{
	{name: "moving off the lost disk", class: onDoomedHostPath, script: script{
		prepare: {create, fill, holdMove},
		during:  {forcePod, moveStumbles, cancelMove, targetIsKept, promoteTarget, keep},
	}},
	{name: "moving onto the lost disk", class: onDoomed, away: true, script: script{
		prepare: {create, fill, holdMove},
		during:  {endPod, moveStumbles, cancelMove, keep},
	}},
	{name: "moved off the lost disk", class: onDoomed, script: script{
		prepare: {create, fill, askForMove, finishMove, rewrite},
		during:  {purge, awaitPurged, keep},
	}},
	{name: "moved onto the lost disk", class: onDoomedHostPath, away: true, script: script{
		prepare: {create, fill, askForMove, finishMove},
		during:  {purge, archiveIsKept, promoteArchive, keep},
	}},
	{name: "lost with its disk", class: onDoomedHostPath, script: script{
		prepare: {create, fill, takeSnapshot},
		during:  {warned("VolumeMissing", "NodeLost"), askForClone, cloneFails, deleteClone, giveUp, giveUpSnapshot, awaitDeleted},
	}},
	{name: "being deleted from the lost disk", class: onDoomed, script: script{
		prepare: {create, fill},
		launch:  {discard},
		during:  {awaitDeleted},
	}},
}

var lostDiskParts = append(slices.Clone(lossParts), part{name: "failed over from the lost disk", class: onDoomed, script: script{
	prepare: {create, fill, gainStandby},
	during:  {warned("VolumeMissing"), failOver, keep},
}}, part{name: "with its standby on the lost disk", class: onDoomed, away: true, script: script{
	prepare: {create, fill, gainStandby},
	during:  {rewrite, keep},
}})

var lostNodeParts = append(slices.Clone(lossParts), part{name: "failed over by itself from the lost node", class: onDoomed, script: script{
	prepare: {create, fill, allowFenced, gainStandby},
	during:  {failsOverByItself, keep},
}})

// loseDisk cuts a node's power, and boots it with an empty disk in place of the doomed one. The churn goes on.
func (s *soak) loseDisk(ctx context.Context, random *rand.Rand) (string, error) {
	s.awaitLeader()
	c, moves, err := s.muster(ctx, random, doomedNode, lostDiskParts)
	if err != nil {
		return "", err
	}
	lost := s.diskOf(place{doomedNode, s.doomedDisk()})
	giveBack := withhold(lost)
	defer giveBack()
	s.reboot(doomedNode, lost, lost.Destroy)
	giveBack()
	return fmt.Sprintf("cut the power of %s under %s, and destroyed its doomed disk", doomedNode, moves), c.play(ctx, during)
}

// loseNode deletes a node and destroys its doomed disk. Only when the cohort has recovered does a new Node bring the other disks back.
// It holds the churn, since the controller rightly gives up the teardowns and rollbacks of a node that is gone.
func (s *soak) loseNode(ctx context.Context, random *rand.Rand) (outcome string, err error) {
	err = s.withChurnHeld(ctx, func() error {
		s.awaitLeader()
		if err := persist(ctx, "listing the standbys", func() error { return s.noteForgotten(doomedNode) }); err != nil {
			return err
		}
		c, moves, err := s.muster(ctx, random, doomedNode, lostNodeParts)
		if err != nil {
			return err
		}
		defer withhold(s.disksOn(doomedNode)...)()
		s.powerDown(doomedNode)
		s.LoseNode(doomedNode)
		s.diskOf(place{doomedNode, s.doomedDisk()}).Destroy()
		if err := c.play(ctx, during); err != nil {
			return err
		}
		s.PowerOn(doomedNode)
		s.spreadReplicas()
		outcome = fmt.Sprintf("lost %s and its doomed disk under %s", doomedNode, moves)
		return nil
	})
	return outcome, err
}

func promoteTarget(ctx context.Context, m *member) error {
	m.newest, m.node = m.target, m.target.node
	return m.promoteBest(ctx, m.target.place)
}

// promoteArchive wants the old directory of a move back where it was.
func promoteArchive(ctx context.Context, m *member) error {
	m.node = m.former.node
	m.newest.place = m.s.baseOf(m.former.place).join(path.Base(m.newest.dir))
	return m.promoteBest(ctx, m.former.place)
}
