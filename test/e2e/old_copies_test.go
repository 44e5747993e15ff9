//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/test/kit"
)

func TestOlderCopyIsServedOnlyWhenAskedFor(t *testing.T) {
	e := kit.Parallel(t).InstallWithMoves()
	dirs := provisionFilled(e, map[string]kit.ClaimOption{"refused": kit.OfClass(e.Class), "removed": kit.OfClass(e.Class), "wanted": kit.OfClass(e.Class)})
	// The old directories are left in place, as on a disk that is put back from its own backup.
	e.OnNode(kit.Node2, `cp -a "$1" "$1.saved"`, e.Base)
	for claim := range dirs {
		adminWant(e, 0, moveArgs(e, claim, "--to-node", kit.Node1, "--yes", "--no-wait"))
	}
	for claim, dir := range dirs {
		e.AwaitEvent(claim, "Normal Moved")
		e.WriteFile(kit.Node1, dir+"/f", "newest")
	}
	purgeVacated(e)
	e.OnNode(kit.Node2, `cp -a "$1.saved/." "$1"`, e.Base)

	e.Part("orphans", func() {
		found := adminItems(e, "orphans")
		for _, dir := range dirs {
			if len(found) != len(dirs) || !slices.ContainsFunc(found, func(item adminItem) bool { return item.Node == kit.Node2 && item.Path == dir }) {
				e.T.Errorf("want only the old directories, with %s; got %+v", dir, found)
			}
		}
	})
	e.Part("orphans remove", func() {
		adminWant(e, 1, []string{"orphans", "remove", dirs["removed"], "--node", kit.Node1, "--yes"}, "in use")
		adminWant(e, 0, []string{"orphans", "remove", dirs["removed"], "--node", kit.Node2, "--yes"})
		wantKept(e, dirs["removed"]+"/f", "newest")
		adminWant(e, 0, moveArgs(e, "removed", "--to-node", kit.Node2, "--yes"))
		wantFile(e, kit.Node2, dirs["removed"]+"/f", "newest")
	})
	e.Part("moving back", func() {
		if refusal := adminWant(e, 1, moveArgs(e, "refused", "--to-node", kit.Node2, "--yes")); strings.Contains(refusal.Output(), "--data-is-there") {
			e.T.Error("the refusal advises to use the older copy")
		}
		adminWant(e, 1, moveArgs(e, "refused", "--to-node", kit.Node2, "--data-is-there", "--yes"), "older", "promote")
		wantServed(e, "refused", kit.Node1, "newest")
	})
	e.Part("promote", func() {
		promote := inNamespace(e, "promote", "wanted", "--node", kit.Node2)
		adminWant(e, 1, promote, "older", `Type "yes"`)
		wantText(e, "the node after a question without an answer", kit.NodeOf(e.AwaitBound("wanted")), kit.Node1)
		adminWant(e, 0, append(promote, "--yes"))
		wantServed(e, "wanted", kit.Node2, "wanted")
		// The retired copy goes into the archive a moment after the switch.
		e.AwaitRemoved(kit.Node1, dirs["wanted"])
		e.AwaitNoHelpers()
		copies := listCopies(e, "wanted", kit.Node1, kit.Node2)
		if chosen, other := copies[kit.Node2], copies[kit.Node1]; !chosen.InUse || other.InUse || chosen.Epoch <= other.Epoch {
			e.T.Errorf("the copies are %+v", copies)
		}
		wantKept(e, copies[kit.Node1].Path+"/f", "newest")
	})
}

func TestUndeleteKnowsWhatAMoveLeftAndKeepsAPurgeIfItFails(t *testing.T) {
	e := kit.Parallel(t).InstallWithMoves()
	e.AttachDisk(kit.Node2, e.Base, kit.Ext4, "32M")
	archiving := kit.OfClass(e.CreateClass(map[string]string{"onDelete": "archive", "archiveFor": "168h"}))
	first := e.Provision("db", kit.Node2, archiving)
	e.WriteFile(kit.Node2, kit.DirOf(first)+"/f", "older")
	deleteVolume(e, kit.Node2, first)
	second := e.Provision("db", kit.Node2)
	e.WriteFile(kit.Node2, kit.DirOf(second)+"/f", "newer")
	adminWant(e, 0, moveArgs(e, "db", "--to-node", kit.Node1, "--yes"))
	older, newer := awaitArchivePV(e, first.Name), awaitArchivePV(e, second.Name)

	e.Part("labels", func() { awaitStandInLabels(e, newer.Name) })
	e.Part("volumes", func() {
		shown := adminWant(e, 0, []string{"volumes", "-n", e.Namespace, "-o", "wide"}, kit.DirOf(second)).Stdout
		if live, _, _ := strings.Cut(shown, "\n\n"); strings.Contains(live, ".archive") {
			e.T.Error("archives are in the table of live volumes")
		}
		if fields := strings.Fields(shown); slices.Contains(fields, "keep") || slices.Contains(fields, "Retain") {
			e.T.Error("an archive that will be purged is shown as kept")
		}
	})
	deleteVolume(e, kit.Node1, e.AwaitBound("db"))
	undelete := inNamespace(e, "undelete", "db")
	e.Part("choice", func() {
		adminWant(e, 1, append(undelete, "--dry-run"), kit.DirOf(older), kit.DirOf(newer), "--archive")
	})
	e.Part("the move's archive", func() {
		adminWant(e, 0, append(undelete, "--archive", kit.DirOf(newer)))
		wantServed(e, "db", kit.Node2, "newer")
	})
	e.Part("failure", func() {
		e.OnNode(kit.Node2, `chattr +i "$1/.archive"`, e.Base)
		adminWant(e, 1, append(undelete, "--archive", kit.DirOf(older), "--claim", "other"), "not permitted")
		e.OnNode(kit.Node2, `chattr -i "$1/.archive"`, e.Base)
		wantText(e, "the time of the purge", e.PV(older.Name).Annotations[volume.AnnPurgeAfter], older.Annotations[volume.AnnPurgeAfter])
		wantFile(e, kit.Node2, kit.DirOf(older)+"/f", "older")
		e.Kubectl("annotate", "--overwrite", "pv", older.Name, volume.AnnPurgeAfter+"=2000-01-01T00:00:00Z")
		e.AwaitRemoved(kit.Node2, kit.DirOf(older))
	})
}

// wantRetiredAndPurged moves two claims of node2 whose directories cannot be renamed. It calls prepare before each move.
func wantRetiredAndPurged(e *kit.Env, prepare func()) (dirs map[string]string) {
	dirs = provisionFilled(e, map[string]kit.ClaimOption{"retired": kit.OfClass(e.Class), "purged": kit.OfClass(e.Class)})
	e.Part("retired in place", func() {
		prepare()
		adminWant(e, 0, moveArgs(e, "retired", "--to-node", kit.Node1, "--yes"))
		wantText(e, "the old copy's place", kit.DirOf(awaitArchivePV(e, e.Claim("retired").Spec.VolumeName)), dirs["retired"])
		wantFile(e, kit.Node2, dirs["retired"]+"/f", "retired")
		if old := listCopies(e, "retired", kit.Node1, kit.Node2)[kit.Node2]; old.InUse || old.Role != "retired" {
			e.T.Errorf("the old copy is listed as %+v", old)
		}
		adminWant(e, 1, moveArgs(e, "retired", "--to-node", kit.Node2, "--data-is-there", "--yes"))
		purgeVacated(e)
		e.AwaitRemoved(kit.Node2, dirs["retired"])
		wantKept(e, dirs["retired"]+"/f", "retired")
	})
	e.Part("purged at once", func() {
		prepare()
		adminWant(e, 0, moveArgs(e, "purged", "--to-node", kit.Node1, "--yes", "--purge-source"))
		e.Await("the PV of the old directory to go", func() error { return kit.Expect(len(e.PVs()) == len(dirs), "there are %d PVs", len(e.PVs())) })
		if left := e.OnNode(kit.Node2, `find "$1" -name f`, e.Base); left != "" {
			e.T.Errorf("the old disk still has %s", left)
		}
		wantServed(e, "purged", kit.Node1, "purged")
	})
	return dirs
}

func TestMoveFreesADiskWithoutAFreeBlock(t *testing.T) {
	e := kit.Parallel(t).InstallWithMoves()
	e.AttachDisk(kit.Node2, e.Base, kit.Ext4, "16M")
	wantRetiredAndPurged(e, func() {
		// Writes stop a little short of the end, and directories take the last blocks.
		e.OnNode(kit.Node2, `cd "$1/lost+found"; ! cat /dev/zero >>filler; sync -f .; while mktemp -d -p . >/dev/null; do :; done`, e.Base)
		wantText(e, "the number of available blocks", e.OnNode(kit.Node2, `stat -f -c %a "$1"`, e.Base), "0")
	})
}

func TestMoveTearsDownAVolumeThatIsAMountPoint(t *testing.T) {
	e := kit.Parallel(t).InstallWithMoves(
		kit.WithEnv("ALLOW_UNSAFE_HELPER_POD_TEMPLATE", "true"),
		kit.WithConfig("helperPod.yaml", helperTemplate(corev1.Container{
			Image: kit.Busybox, SecurityContext: &corev1.SecurityContext{Privileged: new(true)},
			VolumeMounts: []corev1.VolumeMount{{Name: "data", MountPropagation: new(corev1.MountPropagationBidirectional)}},
		})),
		kit.WithConfig("setup", `mkdir -p "$VOL_DIR"; grep -q " $VOL_DIR " /proc/mounts || mount -t tmpfs dataset "$VOL_DIR"`),
		kit.WithConfig("teardown", `umount "$VOL_DIR" && rmdir "$VOL_DIR" && echo "$VOL_DIR" >>"$VOL_BASE/.log"`))
	dirs := wantRetiredAndPurged(e, func() {})
	wantFile(e, kit.Node2, e.Base+"/.log", dirs["retired"]+"\n"+dirs["purged"])
	wantNoFiles(e, kit.Node2, e.Base)
}
