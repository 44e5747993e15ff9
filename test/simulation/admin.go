//go:build linux

package simulation

import (
	"bytes"
	"context"
	"maps"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/cli"
	"local-path-provisioner/internal/kube"
)

// command runs one of the admin's real commands to its end, and interrupts it if that takes too long.
func (w *world) command(args ...string) (succeeded bool) {
	w.step("kubectl local-path %s", strings.Join(args, " "))
	root := &cobra.Command{SilenceErrors: true}
	client := w.newClient(task.Binary)
	root.AddCommand(cli.CommandsOn(client, client.snapshots, w.newRunner)...)
	var output bytes.Buffer
	root.SetOut(&output)
	root.SetErr(&output)
	// The server is never called, since the client is given.
	root.SetArgs(append(args, "--kubeconfig", os.DevNull, "--server", "https://simulated.invalid"))

	ctx, interrupt := context.WithTimeout(context.Background(), patience)
	defer interrupt()
	w.inCommand = true
	defer func() { w.inCommand = false }()
	var err error
	var done atomic.Bool
	w.background.Go(func() {
		err = root.ExecuteContext(ctx)
		done.Store(true)
		kube.Offer(w.api.written, struct{}{})
	})
	if w.passUntil(10*time.Minute, done.Load); !done.Load() {
		w.t.Fatalf("seed %d: the command has not ended", w.seed)
	}
	w.detail("it prints: %s", &output)
	if err != nil {
		w.step("  it fails: %.300q", err)
	}
	return err == nil
}

// unclaimed returns the volumes that have data on a disk, and no claim.
func (w *world) unclaimed() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(w.ledger.volumes)), func(claim string) bool {
		return w.api.claim(claim) != nil || len(w.usableCopies(claim)) == 0
	})
}

func (w *world) usableCopies(claim string) []*volumeCopy {
	return slices.DeleteFunc(w.copiesOf(claim), func(c *volumeCopy) bool { return c.content == "" || c.disk.destroyed || !c.disk.shown })
}

// bringBack runs a command that may give deleted claims their data again.
func (w *world) bringBack(success string, args ...string) {
	unclaimed := w.unclaimed()
	if w.command(args...) {
		w.count(success)
	}
	for _, name := range unclaimed {
		if claim := w.api.claim(name); claim != nil && claim.Status.Phase == corev1.ClaimBound {
			w.ledger.revived(name)
		}
	}
}

func (w *world) undelete() bool {
	var archives []*volumeCopy
	for _, claim := range w.unclaimed() {
		archives = append(archives, slices.DeleteFunc(w.usableCopies(claim), func(c *volumeCopy) bool { return !c.archived() })...)
	}
	archive := pick(w, archives)
	if archive == nil {
		return false
	}
	args := []string{"undelete", archive.claim, "-n", tenant}
	if w.chance(2) {
		args = append(args, "--node", archive.node, "--archive", archive.path)
	}
	w.bringBack("undeleted", args...)
	return true
}

func (w *world) restoreOrphans() bool {
	claim := pick(w, w.unclaimed())
	if claim == "" {
		return false
	}
	if chosen := pick(w, w.usableCopies(claim)); w.chance(2) {
		w.bringBack("restored", "restore", chosen.path, "--node", chosen.node, "-n", tenant)
	} else {
		w.bringBack("restored", "restore", "--all", "-n", tenant)
	}
	return true
}

// promote runs the command, or asks as that does without waiting, so that faults can come meanwhile.
func (w *world) promote() bool {
	claim := w.boundClaim()
	if claim == nil {
		return false
	}
	chosen := pick(w, slices.DeleteFunc(w.usableCopies(claim.Name), func(c *volumeCopy) bool { return c.place == w.pointed[claim.Name].place }))
	if chosen == nil {
		return false
	}
	if w.chance(3) {
		w.command("promote", claim.Name, "-n", tenant, "--node", chosen.node, "--path", chosen.path, "--yes")
		return true
	}
	request := move.Encode(move.Request{ID: w.newName("p"), Node: chosen.node, Path: chosen.path, Promote: true})
	w.step("promote a copy of %s: %s", claim.Name, request)
	edit(w.api, byAdmin, w.api.pv(claim.Spec.VolumeName), func(pv *corev1.PersistentVolume) { pv.Annotations[move.AnnRequest] = request })
	return true
}
