package main

import (
	"context"
	"testing"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/controller"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/test/simulation"
)

func TestSimulation(t *testing.T) {
	simulation.Run(t, simulation.Product{Lead: lead, LeadWithSyncers: leadWithSyncers, NewRunner: newAdminRunner})
}

// givenSyncers runs every task in a pod, and starts no resident helper.
type givenSyncers struct {
	helperPods
	syncers task.Syncers
}

// Attend only stops what was started for resident helpers.
func (g givenSyncers) Attend(ctx context.Context) (stopped func()) {
	ended, end := context.WithCancel(ctx)
	end()
	return g.helperPods.Attend(ended)
}

func (g givenSyncers) Syncers() task.Syncers { return g.syncers }

// leadWithSyncers is lead with other syncers.
func leadWithSyncers(ctx context.Context, process *controller.Process, syncers task.Syncers) {
	cache := kube.NewCache(process.Client, process.Log, process.Flags.ProvisionerName)
	cache.Snapshots = kube.NewSnapshots(process.Snapshots, process.Log)
	c := controller.New(process, cache, givenSyncers{newHelperPods(process, cache), syncers})
	janitor := newJanitor(c)
	c.Run(ctx, provisioner{c, janitor}, janitor.run)
}
