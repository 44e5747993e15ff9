package podspec_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestNamesAreValidAndNeverShared(t *testing.T) {
	random, owners := rand.New(rand.NewPCG(3, 4)), map[string]string{}
	for range 20000 {
		// longRunning names that differ only at their ends.
		subject := strings.Repeat("a.", random.IntN(120)) + strings.Repeat("b-", random.IntN(3)) + string(rune('a'+random.IntN(26)))
		action := []task.Action{task.Create, task.Delete, task.Rollback}[random.IntN(3)]
		name := podspec.Name("helper-pod", "p", task.Task{Action: action, Subject: subject, Volume: volume.Volume{Path: "/x"}})
		owner := string(action) + " " + subject
		if other, taken := owners[name]; taken && other != owner {
			t.Fatalf("%q and %q share the name %q", other, owner, name)
		}
		owners[name] = owner
		if problems := append(validation.IsDNS1123Subdomain(name), validation.IsValidLabelValue(podspec.Slug(subject))...); len(problems) > 0 {
			t.Fatalf("%q: %q", subject, problems)
		}
	}
	if podspec.Slug("a/b") == podspec.Slug("a.b") {
		t.Error("two provisioners share a label")
	}
}

func build(t *testing.T, in podspec.Install, files map[string]string, work task.Task) *corev1.Pod {
	t.Helper()
	pod, err := in.Build(kubetest.Version(t, files), work)
	if err != nil {
		t.Fatal(err)
	}
	return pod
}

func steps(pod *corev1.Pod) string {
	var all []string
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		step := c.Command[len(c.Command)-1] + "@" + c.Image
		if c.SecurityContext != nil && slices.Contains(c.SecurityContext.Capabilities.Add, "SYS_ADMIN") {
			step += "!"
		}
		all = append(all, strings.TrimPrefix(step, "/script/"))
	}
	return strings.Join(all, " ")
}

func TestStepsImagesAndPrivileges(t *testing.T) {
	plain, nested := kubetest.Volume("db", "n", "pvc-db"), kubetest.Volume("db", "n", "ns/db")
	limited, clone, withSubpaths := plain, nested, plain
	limited.EnforceSize, limited.LimitID = true, "id"
	clone.Making.Source = volume.Source{PV: "source", Base: "/b", Path: "/b/s"}
	withSubpaths.Making.Subpaths = []string{"x"}
	create := func(v volume.Volume) task.Task { return task.ForCreate(v, volume.Owner{}) }
	scripts := map[string]string{"setup": "true", "teardown": "true"}
	ours, busybox, outside := kubetest.Install(), kubetest.Install(), kubetest.Install()
	busybox.HelperImage, outside.HelperImage, outside.OwnImage = "busybox", "busybox", ""

	for _, c := range []struct {
		in    podspec.Install
		files map[string]string
		work  task.Task
		want  string
	}{
		{ours, nil, create(nested), "setup@ours"},
		{ours, nil, create(withSubpaths), "setup@ours"},
		{ours, nil, task.ForDelete(nested), "teardown@ours"},
		{busybox, scripts, create(plain), "setup@busybox"},
		{busybox, scripts, task.ForDelete(plain), "teardown@busybox"},
		{ours, scripts, create(nested), "prepare@ours setup@ours"},
		{ours, scripts, task.ForDelete(nested), "check@ours teardown@ours"},
		{busybox, nil, create(withSubpaths), "setup@busybox subpaths@ours"},
		{busybox, nil, task.ForDelete(plain), "remove@ours"},
		{busybox, nil, task.ForDelete(nested), "remove@ours"},
		{outside, scripts, create(nested), "setup@busybox"},
		{ours, nil, create(limited), "limit@ours! setup@ours"},
		{busybox, nil, task.ForDelete(limited), "remove@ours unlimit@ours!"},
		{ours, nil, create(clone), "prepare@ours setup@ours copy@ours"},
		{busybox, nil, task.On(task.Rollback, plain, wire.Rollback), "rollback@ours"},
		{ours, nil, task.On(task.Rollback, limited, wire.Rollback), "rollback@ours!"},
	} {
		if got := steps(build(t, c.in, c.files, c.work)); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}

	ours.AllowQuotas = false
	if _, err := ours.Build(kubetest.Version(t, nil), create(limited)); !errors.Is(err, task.ErrQuotasNotAllowed) {
		t.Errorf("a limit without --allow-quotas gives %v", err)
	}
}

func TestHelperHasNoTokenAndGoesToItsNode(t *testing.T) {
	template := `{"kind":"Pod","apiVersion":"v1","metadata":{"name":"h"},"spec":{"nodeSelector":{"a":"b"},"containers":[{"name":"c"}]}}`
	pod := build(t, kubetest.Install(), map[string]string{"helperPod.yaml": template}, task.ForDelete(kubetest.Volume("db", "n", "a$$b")))
	if pod.Name != "h-delete-pvc-db" || pod.Spec.NodeName != "n" || pod.Spec.NodeSelector != nil || *pod.Spec.AutomountServiceAccountToken {
		t.Errorf("the pod is %+v", pod)
	}
	if got, want := pod.Spec.Containers[0].Args, []string{"-p", "/base/a$$$$b", "-s", "1048576", "-m", "Filesystem", "-a", "delete"}; !slices.Equal(got, want) {
		t.Errorf("the arguments are %q", got)
	}
}

func TestTemplatesDeadlineNeverCutsACopyShort(t *testing.T) {
	files := map[string]string{"helperPod.yaml": "metadata: {name: h}\nspec: {activeDeadlineSeconds: 60, containers: [{name: c}]}"}
	plain := kubetest.Volume("db", "n", "db")
	clone, remote := plain, plain
	clone.Making.Source = volume.Source{PV: "source", Base: "/b", Path: "/b/s"}
	remote.Making.Source = volume.Source{PV: "source", Base: "/b", Path: "/b/s", Node: volume.Node{Name: "other"}}
	for name, c := range map[string]struct {
		work     task.Task
		deadline bool
	}{
		"create":                  {task.ForCreate(plain, volume.Owner{}), true},
		"delete":                  {task.ForDelete(plain), true},
		"clone":                   {task.ForCreate(clone, volume.Owner{}), false},
		"clone from another node": {task.ForCreate(remote, volume.Owner{}), false},
		"import":                  {task.ForImport(plain, volume.Owner{}, &wire.Metadata{}, wire.Stream{}), false},
		"export":                  {task.ForExport(plain, &wire.Metadata{}, wire.Stream{}), false},
	} {
		if got := build(t, kubetest.Install(), files, c.work).Spec.ActiveDeadlineSeconds != nil; got != c.deadline {
			t.Errorf("%s has a deadline: %t", name, got)
		}
	}
}

func TestNoMountThatHoldsCRIOsStorageIsRecursivelyReadOnly(t *testing.T) {
	// The step that limits a clone looks at its source.
	limit := func(base string) task.Task {
		t := task.On(task.Create, kubetest.Volume("a", "n1", "pvc-a"), wire.Limit)
		t.Volume.Making.Source.Base, t.Request.Snapshot = base, true
		return t
	}
	install := kubetest.Install()
	install.AllowQuotas = true
	private := task.Observe(task.Survey, wire.Scan, "n", nil, 0)
	private.PrivateMounts = true
	for name, c := range map[string]struct {
		work      task.Task
		recursive bool
	}{
		"probe":                    {task.Observe(task.Probe, wire.Survey, "n", nil, 0), false},
		"scan with private mounts": {private, false},
		"clone from /var/lib":      {limit("/var/lib"), false},
		"clone from /mnt":          {limit("/mnt"), true},
	} {
		mounts := build(t, install, nil, c.work).Spec.Containers[0].VolumeMounts
		data := mounts[len(mounts)-1]
		if !data.ReadOnly || (data.RecursiveReadOnly != nil) != c.recursive {
			t.Errorf("%s has the mount %v", name, data.String())
		}
	}
}
