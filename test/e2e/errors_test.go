//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/test/kit"
)

func TestFailedSetupIsQuotedAndCanBeFixed(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithConfig("setup", `printf 'the disk is \033[31mon fire\n'; exit 3`))
	claim := e.CreateClaim("db", kit.On(kit.Node2))
	event := e.AwaitEvent("db", "Warning", "setup failed on node2", usualDir(e, claim), "exit 3", "on fire")
	if strings.Contains(event.Message, "\x1b") {
		t.Errorf("the event holds a terminal escape: %q", event.Message)
	}
	t.Logf("the event came %s after the claim", event.FirstTimestamp.Sub(claim.CreationTimestamp.Time))

	e.Reconfigure(map[string]string{"setup": createLine, "teardown": "echo not today; exit 4"})
	pv := e.AwaitBound("db")
	e.DeleteClaim("db")
	e.AwaitEvent(pv.Name, "Warning", "teardown failed on node2", "exit 4", "not today")
	e.Reconfigure(map[string]string{"teardown": deleteLine})
	e.AwaitPVGone(pv.Name)
	wantNoVolumes(e, e.Base)
}

func TestSlowSetupIsStoppedAndQuoted(t *testing.T) {
	e := kit.Parallel(t)
	e.Install(withTimeout(e, 2), kit.WithConfig("setup", "echo waiting for the moon\n"+gateLine+createLine))
	e.CreateClaim("db", kit.On(kit.Node2))
	e.AwaitEvent("db", "setup is still running on node2", "cmdTimeoutSeconds is 2", "waiting for the moon")
	openGate(e, kit.Node2)
	e.AwaitBound("db")
}

func TestHelperThatCannotStartNamesTheCause(t *testing.T) {
	e := kit.Parallel(t).Install()
	refused := func(claim string, texts ...string) {
		t.Helper()
		e.CreateClaim(claim, kit.On(kit.Node2))
		e.AwaitEvent(claim, texts...)
		wantNoVolumes(e, e.Base)
		e.DeleteClaim(claim)
		e.AwaitClaimGone(claim)
	}

	setPodSecurity(e, "baseline")
	refused("security", "refused by Pod Security", "label namespace "+e.System)
	setPodSecurity(e, "privileged")

	e.Kubectl("-n", e.System, "create", "quota", "few", "--hard=pods=1")
	e.Kubectl("-n", e.System, "wait", "quota/few", "--for=jsonpath={.status.used.pods}=1", "--timeout=3m")
	refused("quota", "refused by a ResourceQuota", "exceeded quota: few")
	e.Kubectl("-n", e.System, "delete", "quota", "few")

	// Nothing listens on this port of the node's own loopback.
	const image = "127.0.0.1:1/absent:1"
	e.Reconfigure(map[string]string{"helperPod.yaml": editedTemplate(func(spec *corev1.PodSpec) { spec.Containers[0].Image = image })})
	refused("image", "cannot pull image "+image)
	e.AwaitNoHelpers()
}

func TestUnsupportedClaimsAreRefusedBeforeAnyPodStarts(t *testing.T) {
	e := kit.Parallel(t).Install()
	class := func(key, value string) kit.ClaimOption {
		return kit.OfClass(e.CreateClass(map[string]string{key: value}))
	}
	source := func(group, kind string) kit.ClaimOption {
		return func(c *corev1.PersistentVolumeClaim) {
			c.Spec.DataSourceRef = &corev1.TypedObjectReference{APIGroup: &group, Kind: kind, Name: "x"}
		}
	}
	e.CreateClaim("populated", kit.On(kit.Node2), source("example.test", "Populator"))
	cases := map[string]struct {
		option kit.ClaimOption
		text   string
	}{
		"many":  {kit.Accessed(corev1.ReadWriteMany), "access mode ReadWriteMany is not supported"},
		"block": {func(c *corev1.PersistentVolumeClaim) { c.Spec.VolumeMode = new(corev1.PersistentVolumeBlock) }, "volumeMode Block"},
		"selector": {func(c *corev1.PersistentVolumeClaim) {
			c.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"a": "b"}}
		}, "spec.selector is not supported"},
		"snapshot": {source("snapshot.storage.k8s.io", "VolumeSnapshot"), "snapshots are switched off"},
		"type":     {kit.Annotated("volumeType", "nfs"), `volume type "nfs" is unknown`},
		"subpath":  {kit.Annotated("local.path.provisioner/subpaths", "../up"), "subpaths"},
		"climb":    {class("pathPattern", "../{{ .PVName }}"), `holds ".."`},
		"archive":  {class("pathPattern", ".archive/{{ .PVName }}"), "archive folder"},
		"user":     {class("userPattern", "root; reboot"), "userPattern"},
		"mode":     {class("permPattern", "0999"), "permPattern"},
		"limit":    {class("enforceSize", "true"), "--allow-quotas"},
		"label":    {class("nodeAffinityKey", "example.test/absent"), `node node2 lacks the label "example.test/absent"`},
	}
	for name, c := range cases {
		e.CreateClaim(name, kit.On(kit.Node2), c.option)
	}
	for name, c := range cases {
		e.AwaitEvent(name, "Warning", c.text)
		wantPending(e, name)
	}
	if e.Exists(kit.Node2, e.Dir) {
		t.Errorf("%s was made", e.Dir)
	}
	if i := slices.IndexFunc(e.Events("populated"), func(event corev1.Event) bool { return strings.HasPrefix(event.Reason, "Provisioning") }); i >= 0 {
		t.Errorf("a populator's claim was worked on: %s", e.Events("populated")[i].Message)
	}
}

func TestClaimOnNodeWithoutPathsGoesBackToTheScheduler(t *testing.T) {
	e := kit.Parallel(t)
	e.Install(kit.WithConfig("config.json", kit.JSON(map[string]any{"nodePathMap": []map[string]any{
		{"node": kit.Node1, "paths": []string{e.Base}}, {"node": kit.Node2, "paths": []string{}},
	}})))
	e.CreateClaim("db", kit.On(kit.Node2))
	e.AwaitEvent("db", "node node2 has no paths", "allowedTopologies")
	awaitRescheduled(e, "db")
	e.RunPod("db", "true", kit.ScheduledOn(kit.Node1))
}

func TestMisspeltParameterAndMountOptions(t *testing.T) {
	e := kit.Parallel(t).Install()
	noexec := func(class *storagev1.StorageClass) { class.MountOptions = []string{"noexec"} }
	class := kit.OfClass(e.CreateClass(map[string]string{"pathPatern": "x"}, noexec))
	pv := e.Provision("local", kit.Node2, class)
	e.AwaitEvent("local", "Warning", `"pathPatern" is unknown`, `did you mean "pathPattern"`)
	if !slices.Equal(pv.Spec.MountOptions, []string{"noexec"}) {
		t.Errorf("the PV has the mount options %q", pv.Spec.MountOptions)
	}
	e.RunPod("local", `grep " /data .*noexec" /proc/mounts`)

	e.Provision("hostpath", kit.Node2, class, kit.Annotated("volumeType", "hostPath"))
	e.AwaitEvent("hostpath", "Warning", "mountOptions have no effect")
	e.RunPod("hostpath", "touch /data/f")
}

func TestPVThatCannotBeStoredIsReportedAndNotLost(t *testing.T) {
	e := kit.Parallel(t)
	var full *rbacv1.ClusterRole
	e.Install(kit.Edit(func(role *rbacv1.ClusterRole) {
		full = role.DeepCopy()
		for i, rule := range role.Rules {
			if slices.Contains(rule.Resources, "persistentvolumes") {
				role.Rules[i].Verbs = slices.DeleteFunc(rule.Verbs, func(verb string) bool { return verb == "create" })
			}
		}
	}))
	claim := e.CreateClaim("db", kit.On(kit.Node2))
	e.AwaitEvent("db", "Warning", "its PV cannot be stored", "forbidden")
	e.Holds(2*time.Second, "the directory to stay", func() error { return kit.Expect(e.Exists(kit.Node2, usualDir(e, claim)), "it went") })
	e.Apply(full)
	wantText(e, "the directory", kit.DirOf(e.AwaitBound("db")), usualDir(e, claim))
}
