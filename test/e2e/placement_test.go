//go:build e2e

package e2e

import (
	"path"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"local-path-provisioner/test/kit"
)

func TestClaimsGoToTheDiskWithRoom(t *testing.T) {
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
			wantText(e, "the disk of the last claim", path.Dir(kit.DirOf(e.Provision("last", kit.Node2))), small)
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
