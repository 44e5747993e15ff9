//go:build soak

package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
)

// failoverParts cannot read the disks of the fault's node during that fault.
var failoverParts = []part{
	{name: "failed over while it is written, and deleted", class: oneBase, script: script{
		prepare: {create, fill, gainStandby},
		launch:  {addFiles},
		during:  {failOver, deleteAfterFailover},
		after:   {oldCopyIsRetired},
	}},
	{name: "failed over to an old standby, with its pod", class: oneBaseHostPath, script: script{
		prepare: {create, fill, gainStandby, syncEvery(seldom), startIdlePod},
		launch:  {addFiles},
		during:  {failOver, podIsGone, syncEvery(often)},
		after:   {oldCopyIsRetired, keep},
	}},
	{name: "failed over after a snapshot and an expansion", class: limited, script: script{
		prepare: {create, fill, takeSnapshot, expand, gainStandby},
		launch:  {addFiles},
		during:  {failOver, rewrite},
		after:   {oldCopyIsRetired, keepSnapshot, keep},
	}},
}

// failOverNode cuts a node's power, fails the cohort's volumes over, and boots the node again. The churn goes on, and its volumes wait for the node.
func (s *soak) failOverNode(ctx context.Context, random *rand.Rand) (string, error) {
	node := pick(random, nodes...)
	s.awaitLeader()
	c, _, err := s.muster(ctx, random, node, failoverParts)
	if err != nil {
		return "", err
	}
	giveBack := withhold(s.disksOn(node)...)
	defer giveBack()
	s.powerDown(node)
	err = c.play(ctx, during)
	s.PowerOn(node)
	giveBack()
	if err != nil {
		return "", err
	}
	var lost int
	for _, m := range c {
		lost += m.lost
	}
	return fmt.Sprintf("cut the power of %s, and failed over; %d files are only in the retired copies", node, lost), c.play(ctx, after)
}
