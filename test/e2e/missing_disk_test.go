//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"local-path-provisioner/test/kit"
)

func TestRequiredBasePathIsNeverMade(t *testing.T) {
	t.Parallel()
	for name, blind := range map[string]bool{"reading the kubelet's events": false, "without that right": true} {
		t.Run(name, func(t *testing.T) {
			e := kit.Parallel(t)
			disk, base := e.Dir+"/disk", e.Dir+"/disk/volumes"
			e.Install(kit.WithConfig("config.json", kit.PathsConfig(base)), kit.Edit(func(role *rbacv1.Role) {
				role.Rules = slices.DeleteFunc(role.Rules, func(rule rbacv1.PolicyRule) bool { return blind && slices.Contains(rule.Resources, "events") })
			}))
			class := e.CreateClass(map[string]string{"requireBasePath": "true"})
			e.WriteFile(kit.Node2, e.Dir+"/platter/volumes/.keep", "")
			e.BindMount(kit.Node2, e.Dir+"/platter", disk)
			old := e.Provision("old", kit.Node2, kit.OfClass(class))
			e.Unmount(kit.Node2, disk)

			e.CreateClaim("new", kit.On(kit.Node2), kit.OfClass(class))
			e.DeleteClaim("old")
			e.AwaitEvent("new", "Warning", "base path "+base+" does not exist", "is its disk mounted?")
			e.AwaitEvent(old.Name, "Warning", "base path "+base+" does not exist")
			wantNoVolumes(e, disk)
			e.PV(old.Name)

			e.BindMount(kit.Node2, e.Dir+"/platter", disk)
			e.AwaitPVGone(old.Name)
			pv := e.AwaitBound("new")
			if e.Exists(kit.Node2, kit.DirOf(old)) || !e.Exists(kit.Node2, kit.DirOf(pv)) {
				t.Errorf("the disk holds %q", e.List(kit.Node2, base))
			}
		})
	}
}

func TestDeleteThatFindsNothingSaysSo(t *testing.T) {
	e := kit.Parallel(t).Install()
	e.BindMount(kit.Node2, e.Dir+"/platter", e.Base)
	e.CreateClaim("wiped", kit.On(kit.Node2))
	archived := e.Provision("archived", kit.Node2, kit.OfClass(e.CreateClass(map[string]string{"onDelete": "archive", "archiveFor": "1h"})))
	wiped := e.AwaitBound("wiped")
	e.Unmount(kit.Node2, e.Base)
	e.Kubectl("delete", "pvc", "--all")
	e.AwaitPVGone(archived.Name)
	e.AwaitPVGone(wiped.Name)
	if pvs := e.PVs(); len(pvs) > 0 {
		t.Fatalf("PV %s stands for an archive that was never made", pvs[0].Name)
	}
	e.AwaitEvent(archived.Name, "Warning DataNotWiped", "nothing was found", "not mounted")
	e.AwaitEvent(wiped.Name, "Warning DataNotWiped", "nothing was found", "not mounted")
	wantNoEvent(e, archived.Name, "VolumeArchived")
}

func TestDiskThatIsMissingAfterARebootIsReported(t *testing.T) {
	const metric = "local_path_volume_disk_state"
	e := kit.Exclusive(t).Install()
	disk := e.AttachDisk(kit.Node2, e.Base, kit.Ext4, "32M")
	local, hostPath := localAndHostPath(e)
	dirs := provisionFilled(e, map[string]kit.ClaimOption{"absent": local, "emptied": hostPath})
	e.Provision("elsewhere", kit.Node1)
	e.StartPod("user", "emptied", func(pod *corev1.Pod) { pod.Spec.RestartPolicy = corev1.RestartPolicyAlways })
	e.PowerOff(kit.Node2)
	disk.Detach()
	e.PowerOn(kit.Node2)
	awaitFile(e, dirs["emptied"])

	e.Part("events and metric", func() {
		for claim := range dirs {
			e.AwaitEvent(claim, "Warning VolumeMissing", kit.Node2)
			awaitMetric(e, 1, metric, "persistentvolumeclaim="+claim, "state=Missing")
		}
		wantNoEvent(e, "elsewhere", "VolumeMissing")
	})
	e.Part("volumes", func() {
		for _, item := range adminItems(e, "volumes", "-n", e.Namespace) {
			if strings.Contains(item.State, "Missing") != (item.Node == kit.Node2) {
				e.T.Errorf("claim %s on %s is %s", item.Claim, item.Node, item.State)
			}
		}
	})
	e.Part("disks", func() {
		if shown := admin(e, "", "disks", "--node", kit.Node2).Output(); !strings.Contains(strings.ToLower(shown), "missing") {
			e.T.Errorf("the root disk is shown in the place of the missing one:\n%s", shown)
		}
	})
	e.Part("doctor", func() { adminWant(e, 1, []string{"doctor", "--node", kit.Node2}, "absent", "emptied", "mount") })

	e.PowerOff(kit.Node2)
	disk.Attach()
	e.PowerOn(kit.Node2)
	awaitMetric(e, 0, metric, "state=Missing")
	if shown := adminWant(e, 0, []string{"volumes", "-n", e.Namespace}).Stdout; strings.Contains(shown, "Missing") {
		t.Error("a volume is still missing with its disk back")
	}
	wantServed(e, "emptied", kit.Node2, "emptied")
}
