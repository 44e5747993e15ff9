//go:build e2e

package e2e

import (
	"path"
	"regexp"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"local-path-provisioner/test/kit"
)

func TestClaimsGoToTheDiskWithRoom(t *testing.T) {
	t.Parallel()
	for name, atOnce := range map[string]bool{"one by one": false, "at once": true} {
		t.Run(name, func(t *testing.T) {
			e := kit.Parallel(t)
			small, large := e.Dir+"/small", e.Dir+"/large"
			e.MountDisk(kit.Node2, small, kit.Tmpfs, "50M")
			e.MountDisk(kit.Node2, large, kit.Tmpfs, "900M")
			e.Install(kit.WithConfig("config.json", kit.PathsConfig(small, large)))
			names := numbered("db", 6)
			for _, name := range names {
				if e.CreateClaim(name, kit.On(kit.Node2), kit.Sized("100Mi")); !atOnce {
					e.AwaitBound(name)
				}
			}
			for _, name := range names {
				wantText(e, "the disk of "+name, path.Dir(kit.DirOf(e.AwaitBound(name))), large)
			}
			// Too large for either, which by default is no reason to refuse. After it, the small disk has the more room.
			wantText(e, "the disk of the huge claim", path.Dir(kit.DirOf(e.Provision("huge", kit.Node2, kit.Sized("1Ti")))), large)
			e.AwaitEvent("huge", "Warning LargerThanFreeSpace", "asks for 1.0 TiB", "only 900 MiB free")
			wantText(e, "the disk of the last claim", path.Dir(kit.DirOf(e.Provision("last", kit.Node2))), small)
			// The large disk is overcommitted, but the small one could never hold this.
			wantText(e, "the disk of the database", path.Dir(kit.DirOf(e.Provision("database", kit.Node2, kit.Sized("200Mi")))), large)
			wantNoEvent(e, "database", "LargerThanFreeSpace")
		})
	}
}

func TestRequiredRoomCountsPromisesOnTheWholeFilesystem(t *testing.T) {
	e := kit.Parallel(t)
	e.MountDisk(kit.Node2, e.Dir+"/disk", kit.Tmpfs, "250M")
	e.Install(kit.WithConfig("config.json", kit.PathsConfig(e.Dir+"/disk/a", e.Dir+"/disk/b")))
	class := kit.OfClass(e.CreateClass(map[string]string{"requireRoom": "true"}))
	names := numbered("db", 4)
	for _, name := range names {
		e.CreateClaim(name, kit.On(kit.Node2), class, kit.Sized("100Mi"))
	}
	var bound, handedBack []string
	e.Await("two claims to bind and two to be handed back", func() error {
		bound, handedBack = nil, nil
		for _, name := range names {
			if claim := e.Claim(name); claim.Status.Phase == corev1.ClaimBound {
				bound = append(bound, name)
			} else if claim.Annotations[kit.SelectedNode] == "" {
				handedBack = append(handedBack, name)
			}
		}
		return kit.Expect(len(bound) == 2 && len(handedBack) == 2, "bound: %q, handed back: %q", bound, handedBack)
	})
	e.AwaitEvent(handedBack[0], "Warning", "no room for 100 MiB", "has 50 MiB")

	e.Await("a claim that was handed back to count as stuck", func() error {
		age := e.Metrics().Sum("local_path_oldest_unfinished_seconds", "action=create")
		return kit.Expect(age > 2, "the oldest has waited %v s", age)
	})
	request(e, bound[0], "140Mi")
	awaitSize(e, bound[0], "140Mi")
	request(e, bound[1], "140Mi")
	e.AwaitEvent(bound[1], "VolumeResizeFailed", "no room for 40 MiB")
}

func TestImmediateClassChoosesAmongSelectedNodesByRoom(t *testing.T) {
	e := kit.Parallel(t)
	pool := e.Name + ".example.test/pool"
	e.MountDisk(kit.Node1, e.Base, kit.Tmpfs, "100M")
	e.MountDisk(kit.Node2, e.Base, kit.Tmpfs, "500M")
	e.Install(kit.WithConfig("config.json", kit.JSON(map[string]any{"nodePathMap": []map[string]any{
		{"nodeSelector": map[string]string{pool: "disks"}, "paths": []string{e.Base}},
	}})))
	class := kit.OfClass(e.CreateClass(nil, kit.Immediate))
	e.CreateClaim("first", class)
	e.AwaitEvent("first", "no node can take a volume")
	e.LabelNode(kit.Node1, pool, "disks")
	wantText(e, "the node of the first claim", kit.NodeOf(e.AwaitBound("first")), kit.Node1)

	e.LabelNode(kit.Node2, pool, "disks")
	e.CreateClaim("fenced", kit.OfClass(e.CreateClass(nil, kit.Immediate, func(class *storagev1.StorageClass) {
		class.AllowedTopologies = []corev1.TopologySelectorTerm{{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{
			{Key: corev1.LabelHostname, Values: []string{kit.Node1}},
		}}}
	})))
	wantText(e, "the node of the fenced claim", kit.NodeOf(e.AwaitBound("fenced")), kit.Node1)
	e.CreateClaim("free", class)
	wantText(e, "the node of the free claim", kit.NodeOf(e.AwaitBound("free")), kit.Node2)
}

func TestClaimLargerThanItsOnlyDiskIsWarned(t *testing.T) {
	e := kit.Parallel(t).Install()
	e.MountDisk(kit.Node2, e.Base, kit.Tmpfs, "50M")
	e.Provision("small", kit.Node2)
	e.Provision("large", kit.Node2, kit.Sized("500Gi"))
	e.AwaitEvent("large", "Warning LargerThanFreeSpace", "500 GiB", "50 MiB free")
	wantNoEvent(e, "small", "LargerThanFreeSpace")
}

func TestPodWithANodeNameGetsItsVolumes(t *testing.T) {
	e := kit.Parallel(t)
	helmInstall(e, chartDir)
	pinned := func(pod *corev1.Pod) { pod.Spec.NodeName = kit.Node2 }
	e.CreateClaim("first")
	e.CreatePod("first", "first", "true", pinned)
	adminWant(e, 0, []string{"doctor", "--node", kit.Node2}, "its pod first has a spec.nodeName", "annotate pvc first "+kit.SelectedNode+"=node2")
	wantPending(e, "first")

	helmRelease(e, "upgrade", chartDir, "--reuse-values", "--set", "watchPods=true")
	e.AwaitController()
	wantText(e, "the node of the volume", kit.NodeOf(e.AwaitBound("first")), kit.Node2)
	e.RunPod("", "true", pinned, func(pod *corev1.Pod) {
		template := &corev1.PersistentVolumeClaimTemplate{Spec: e.NewClaim("").Spec}
		pod.Spec.Volumes = []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{VolumeClaimTemplate: template}}}}
		pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "scratch", MountPath: "/scratch"}}
	})
}

func TestDisksShowWhatFillsThem(t *testing.T) {
	e := kit.Parallel(t)
	disk := e.Dir + "/disk"
	e.MountDisk(kit.Node2, disk, kit.Tmpfs, "100M")
	e.Install(kit.WithConfig("config.json", kit.PathsConfig(disk+"/a", disk+"/b", e.Base)))
	in := func(base string) kit.ClaimOption {
		return kit.OfClass(e.CreateClass(map[string]string{"nodePath": base, "onDelete": "archive"}))
	}
	e.CreateClaim("small", kit.On(kit.Node2), in(disk+"/a"))
	e.CreateClaim("elsewhere", kit.On(kit.Node2), in(e.Base))
	e.CreateClaim("old", kit.On(kit.Node2), in(disk+"/a"))
	hog, old := e.Provision("hog", kit.Node2, in(disk+"/b"), kit.Sized("1Gi")), e.AwaitBound("old")
	e.AwaitBound("elsewhere")
	e.OnNode(kit.Node2, `mkdir "$4/a/lost"; fill() { head -c "$1" /dev/zero >"$2/f"; }; fill 60M "$1"; fill 2M "$2"; fill 10M "$3"; fill 20M "$4/a/lost"; fill 5M "$4"`,
		kit.DirOf(hog), kit.DirOf(e.AwaitBound("small")), kit.DirOf(old), disk)
	deleteVolume(e, kit.Node2, old)

	row := regexp.MustCompile(`node2 +\S+/[ab],\S+/[ab] +100Mi +97Mi +3\.0Mi +1\.0Gi +\[#{10}\] 97% +62Mi +10Mi +20Mi +5\.0Mi +\S+/hog=60Mi,\S+/small=2\.0Mi\n`)
	if table := adminWant(e, 0, []string{"disks"}, "node1", "/elsewhere=").Stdout; !row.MatchString(table) {
		t.Errorf("no row matches %s", row)
	}
	table := adminWant(e, 0, []string{"volumes", "-n", e.Namespace, "--path", disk + "/", "--sort-by", "used"}, "6% of request, 60% of disk").Stdout
	if !regexp.MustCompile(`^CLAIM.*\nhog .*\nsmall .*\n$`).MatchString(table) {
		t.Error("want hog, and then small")
	}
	adminWant(e, 1, []string{"volumes", "--sort-by", "weight"}, "must be one of age, claim")
}
