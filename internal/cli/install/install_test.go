package install

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
)

var ownNamespace = corev1.EnvVar{Name: "POD_NAMESPACE", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.namespace"}}}

func deployment(namespace, command string, env ...corev1.EnvVar) *appsv1.Deployment {
	d := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "controller"}}
	d.Spec.Template.Spec.Containers = []corev1.Container{
		{Image: "sidecar", Command: []string{"proxy"}},
		{Image: "ours", Command: strings.Fields(command), Env: append([]corev1.EnvVar{ownNamespace}, env...)},
	}
	return d
}

func TestEachWayOfInstallingIsRead(t *testing.T) {
	for name, c := range map[string]struct {
		deployment *appsv1.Deployment
		want       string
	}{
		"k3s": {
			deployment("kube-system", "local-path-provisioner start --config /etc/config/config.json"),
			"rancher.io/local-path kube-system local-path-config /etc/config/config.json  ours",
		},
		"kind": {
			deployment("local-path-storage", "local-path-provisioner --debug start --helper-image small --config /etc/config/config.json"),
			"rancher.io/local-path local-path-storage local-path-config /etc/config/config.json small ours",
		},
		"chart, with a flag that outranks its variable and one that is unknown": {
			deployment("storage", "/usr/bin/local-path-provisioner start --newer=1 --provisioner-name cluster.local/$(POD_NAMESPACE) --configmap-name=cm",
				corev1.EnvVar{Name: "PROVISIONER_NAME", Value: "outranked"}, corev1.EnvVar{Name: "HELPER_IMAGE", Value: "small"}),
			"cluster.local/storage storage cm  small ours",
		},
	} {
		all, err := All(t.Context(), fake.NewClientset(c.deployment, deployment("shop", "npm start")))
		if err != nil || len(all) != 1 {
			t.Fatalf("%s: found %d installs: %v", name, len(all), err)
		}
		in := all[0]
		got := strings.Join([]string{in.Provisioner, in.Namespace, in.Source.ConfigMapName, in.Source.ConfigFlag, in.HelperImage, in.OwnImage}, " ")
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAMountedConfigIsReadFromItsConfigMap(t *testing.T) {
	d := deployment("kube-system", "local-path-provisioner start --config /etc/config/config.json")
	spec := &d.Spec.Template.Spec
	spec.Containers[1].VolumeMounts = []corev1.VolumeMount{{Name: "config", MountPath: "/etc/config/"}}
	spec.Volumes = []corev1.Volume{{Name: "config", VolumeSource: corev1.VolumeSource{
		ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: "local-path-config"}},
	}}}
	all, err := All(t.Context(), fake.NewClientset(d, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "local-path-config"},
		Data:       map[string]string{"config.json": `{"sharedFileSystemPath": "/nfs"}`},
	}))
	if err != nil {
		t.Fatal(err)
	}
	if version, err := all[0].Source.Load(t.Context()); err != nil || version.Config.SharedFileSystemPath != "/nfs" {
		t.Errorf("got %+v: %v", version, err)
	}
}

func TestChooseNeverGuesses(t *testing.T) {
	named := func(namespace, provisioner string, replicas int32) Install {
		in, _ := read(deployment(namespace, "local-path-provisioner start --provisioner-name "+provisioner))
		in.Deployment.Spec.Replicas = &replicas
		return in
	}
	a, b, stopped, twin := named("a", "one", 1), named("b", "two", 1), named("stopped", "one", 0), named("twin", "one", 1)
	for _, c := range []struct {
		all               []Install
		provisioner, want string
	}{
		{[]Install{a}, "", "a/controller"},
		{[]Install{stopped}, "", "stopped/controller"},
		{[]Install{stopped, a}, "", "a/controller"},
		{[]Install{a, b}, "two", "b/controller"},
		{[]Install{a, b}, "", "there are several provisioners"},
		{[]Install{a, b}, "three", "no provisioner is named"},
		{[]Install{a, twin}, "one", "several Deployments"},
		{nil, "", "no Deployment"},
	} {
		in, err := Choose(c.all, c.provisioner)
		if err != nil && !strings.HasPrefix(err.Error(), c.want) || err == nil && in.Name() != c.want {
			t.Errorf("got %q and %v, want %q", in.Namespace, err, c.want)
		}
	}
}
