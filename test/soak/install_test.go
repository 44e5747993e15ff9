//go:build soak

package soak

import (
	"maps"
	"path/filepath"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/test/kit"
)

const replicas = 2

var nodes = []string{kit.Node1, kit.Node2}

// doomedNode is the one that is lost for good, or that loses a disk for good.
const doomedNode = kit.Node2

func otherNode(node string) string {
	if node == kit.Node1 {
		return kit.Node2
	}
	return kit.Node1
}

// storage says where a class keeps its volumes.
type storage string

const (
	// twoBases are on the ext4 disk, and faults take them in and out of the config.
	twoBases storage = "two bases"
	// cloneBase is a single base on the ext4 disk. A copy that starts over therefore meets what its first try left.
	cloneBase storage = "the base for clones"
	btrfs     storage = "btrfs"
	shared    storage = "the shared filesystem"
	// unguarded is on the btrfs disk too, but its classes have no limits and do not require their base path.
	unguarded storage = "btrfs without requireBasePath"
	// doomed is on a disk that faults destroy on doomedNode, and in the base for clones on the other node.
	doomed storage = "the doomed disk"
)

// ending says what a class does with the data of a deleted claim.
type ending string

const (
	wipe           ending = ""
	retain         ending = "retain"
	archiveForEver ending = "archive for ever"
	archiveForADay ending = "archive for a day"
	purgeSoon      ending = "archive and purge soon"
)

// class describes a StorageClass. Those on btrfs enforce sizes.
type class struct {
	storage          storage
	ending           ending
	byName, hostPath bool
}

func (s *soak) ext4Disk() string      { return s.Dir + "/ext4" }
func (s *soak) baseA() string         { return s.ext4Disk() + "/a" }
func (s *soak) baseB() string         { return s.ext4Disk() + "/b" }
func (s *soak) cloneBase() string     { return s.ext4Disk() + "/clones" }
func (s *soak) btrfsDisk() string     { return s.Dir + "/btrfs" }
func (s *soak) btrfsBase() string     { return s.btrfsDisk() + "/base" }
func (s *soak) unguardedBase() string { return s.btrfsDisk() + "/unguarded" }
func (s *soak) doomedDisk() string    { return s.Dir + "/doomed" }
func (s *soak) doomedBase() string    { return s.doomedDisk() + "/base" }

// bases returns every base path of every node, and the shared one.
func (s *soak) bases() []place {
	bases := []place{{dir: s.Shared}, {doomedNode, s.doomedBase()}}
	for _, node := range nodes {
		for _, dir := range []string{s.baseA(), s.baseB(), s.cloneBase(), s.btrfsBase(), s.unguardedBase()} {
			bases = append(bases, place{node, dir})
		}
	}
	return bases
}

func (s *soak) attach(node, dir string, filesystem kit.Filesystem, size string) {
	s.disks = append(s.disks, &disk{Disk: s.AttachDisk(node, dir, filesystem, size)})
}

func (s *soak) install() {
	s.attach(doomedNode, s.doomedDisk(), kit.Ext4, "512M")
	for _, node := range nodes {
		s.attach(node, s.ext4Disk(), kit.Ext4, "4G")
		s.attach(node, s.btrfsDisk(), kit.Btrfs, "16G")
		s.OnNode(node, `btrfs quota enable "$1"; btrfs quota rescan -w "$1"; mkdir -p "$2" "$3"; sync --file-system "$1"`,
			s.btrfsDisk(), s.btrfsBase(), s.Shared)
	}
	s.classes = map[class]string{{storage: twoBases}: s.Class}
	var needed []class
	for _, l := range s.lives {
		needed = append(needed, l.class, l.cloneClass(), l.restoreClass())
	}
	for _, p := range slices.Concat(etcdParts, missingDiskParts, lostDiskParts, lostNodeParts, pausedParts, failoverParts) {
		needed = append(needed, p.class)
	}
	for _, c := range needed {
		if s.classes[c] == "" {
			s.classes[c] = s.createClass(c)
		}
	}
	s.installProduct(kit.WithConfig("config.json", s.config(s.baseA(), s.baseB())), kit.WithEnv("ALLOW_QUOTAS", "true"),
		kit.WithEnv("NODE_GONE_GRACE", "5s"), kit.WithReplicas(replicas), kit.ControllerOn(""), kit.Edit(spreadOverNodes))
	s.setup = s.ConfigData()["setup"]
}

// installProduct installs the shipped manifest with the components for standbys and snapshots. No snapshot waits for the gap between pauses.
func (s *soak) installProduct(options ...kit.Option) {
	s.InstallSnapshotCRDs()
	manifest := filepath.Join(s.T.TempDir(), "manifest.yaml")
	s.Run("kubectl", "kustomize", kit.Path("test", "soak"), "--output", manifest)
	fromRoot, err := filepath.Rel(kit.Path(), manifest)
	s.Must(err)
	s.Apply(s.Manifest(fromRoot, append(options, kit.WithEnv("SNAPSHOT_PAUSE_GAP", "0s"))...)...)
	s.AwaitController()
}

func spreadOverNodes(deployment *appsv1.Deployment) {
	deployment.Spec.Template.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
		MaxSkew: 1, TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: deployment.Spec.Selector,
	}}
}

func (s *soak) createClass(c class) string {
	parameters := map[string]string{}
	maps.Copy(parameters, map[ending]map[string]string{
		archiveForEver: {"onDelete": "archive"},
		archiveForADay: {"onDelete": "archive", "archiveFor": "24h"},
		purgeSoon:      {"onDelete": "archive", "archiveFor": "10s"},
	}[c.ending])
	if c.byName {
		parameters["pathPattern"] = "{{ .PVC.Namespace }}/{{ .PVC.Name }}/"
	}
	if c.storage == btrfs {
		parameters["enforceSize"], parameters["requireBasePath"] = "true", "true"
	}
	var options []kit.ClassOption
	if c.hostPath {
		options = append(options, kit.HostPath)
	}
	if c.ending == retain {
		options = append(options, kit.Retain)
	}
	return s.CreateClass(parameters, options...)
}

// config returns a config.json that gives these paths to the classes with two bases.
func (s *soak) config(paths ...string) string {
	on := func(node string, paths ...string) any { return map[string]any{"node": node, "paths": paths} }
	onNodes := func(paths ...string) any {
		return map[string]any{"nodePathMap": []any{on("DEFAULT_PATH_FOR_NON_LISTED_NODES", paths...)}}
	}
	storages := map[storage]any{
		twoBases: onNodes(paths...), cloneBase: onNodes(s.cloneBase()), btrfs: onNodes(s.btrfsBase()), unguarded: onNodes(s.unguardedBase()),
		doomed: map[string]any{"nodePathMap": []any{on(doomedNode, s.doomedBase()), on(otherNode(doomedNode), s.cloneBase())}},
		shared: map[string]any{"sharedFileSystemPath": s.Shared},
	}
	configs := map[string]any{}
	for c, name := range s.classes {
		configs[name] = storages[c.storage]
	}
	return kit.JSON(map[string]any{"storageClassConfigs": configs})
}
