package kit

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Option changes an object of the manifest before it is installed.
type Option func(runtime.Object)

// Edit makes an Option for the objects of one type.
func Edit[T runtime.Object](edit func(T)) Option {
	return func(object runtime.Object) {
		if object, ok := object.(T); ok {
			edit(object)
		}
	}
}

func editContainer(edit func(*corev1.Container)) Option {
	return Edit(func(d *appsv1.Deployment) { edit(&d.Spec.Template.Spec.Containers[0]) })
}

// WithEnv sets one of the controller's variables.
func WithEnv(name, value string) Option {
	return editContainer(func(c *corev1.Container) {
		c.Env = slices.DeleteFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == name })
		c.Env = append(c.Env, corev1.EnvVar{Name: name, Value: value})
	})
}

// WithArgs adds to the controller's command line.
func WithArgs(args ...string) Option {
	return editContainer(func(c *corev1.Container) { c.Args = append(c.Args, args...) })
}

// WithReplicas sets the number of controllers.
func WithReplicas(count int32) Option {
	return Edit(func(d *appsv1.Deployment) { d.Spec.Replicas = &count })
}

// WithConfig sets a key of the ConfigMap.
func WithConfig(key, value string) Option {
	return Edit(func(c *corev1.ConfigMap) { c.Data[key] = value })
}

// WithoutLeaderElection spares a test that kills the controller the wait for its lease.
func WithoutLeaderElection() Option { return WithEnv("LEADER_ELECT", "false") }

// ControllerOn runs the controller on a node other than Node1, or with "" where the scheduler likes.
func ControllerOn(node string) Option {
	return Edit(func(d *appsv1.Deployment) { d.Spec.Template.Spec.NodeName = node })
}

// Install installs the shipped manifest under the test's own names, and awaits the controller.
func (e *Env) Install(options ...Option) *Env {
	e.T.Helper()
	e.Apply(e.Manifest("deploy/local-path-storage.yaml", options...)...)
	e.AwaitController()
	return e
}

// InstallWithMoves is Install with the shipped component that allows moves.
func (e *Env) InstallWithMoves(options ...Option) *Env {
	e.T.Helper()
	return e.installWith("deploy/move", options)
}

// InstallWithPauses is Install with the shipped components that allow moves and pauses.
func (e *Env) InstallWithPauses(options ...Option) *Env {
	e.T.Helper()
	return e.installWith("deploy/move, deploy/pause", options)
}

// InstallWithStandby is Install with the shipped component for standbys. Unless options say otherwise, it has one controller, on Node1.
func (e *Env) InstallWithStandby(options ...Option) *Env {
	e.T.Helper()
	return e.installWith("deploy/standby", append([]Option{WithReplicas(1)}, options...))
}

func (e *Env) installWith(components string, options []Option) *Env {
	e.T.Helper()
	dir := e.T.TempDir()
	e.Must(os.CopyFS(filepath.Join(dir, "deploy"), os.DirFS(Path("deploy"))))
	e.Must(os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte("resources: [deploy]\ncomponents: ["+components+"]\n"), 0o644))
	e.Apply(e.localized(e.Run("kubectl", "kustomize", dir), options)...)
	e.AwaitController()
	return e
}

// Manifest reads an install from a file in the repository, and gives it the test's own names.
func (e *Env) Manifest(file string, options ...Option) []runtime.Object {
	e.T.Helper()
	return e.localized(e.Read(file), options)
}

func (e *Env) localized(manifest string, options []Option) []runtime.Object {
	e.T.Helper()
	options = append([]Option{
		e.ownRBAC,
		Edit(func(class *storagev1.StorageClass) { class.Name = e.Class }),
		Edit(func(class *snapshotv1.VolumeSnapshotClass) { class.Name = e.Class }),
		Edit(probeOften),
		WithEnv("PROVISIONER_NAME", e.Provisioner),
		ControllerOn(Node1),
	}, options...)
	if Resident() {
		options = append([]Option{WithResident()}, options...)
	}
	objects := e.Decode(e.Localize(manifest))
	for _, object := range objects {
		for _, option := range options {
			option(object)
		}
	}
	return objects
}

// probeOften has the controller seen as ready within a second, and leaves it as much time to fail.
func probeOften(deployment *appsv1.Deployment) {
	const defaultPeriod, defaultThreshold = 10, 3
	container := &deployment.Spec.Template.Spec.Containers[0]
	for _, probe := range []*corev1.Probe{container.StartupProbe, container.ReadinessProbe} {
		if probe != nil {
			probe.FailureThreshold = cmp.Or(probe.FailureThreshold, defaultThreshold) * cmp.Or(probe.PeriodSeconds, defaultPeriod)
			probe.InitialDelaySeconds, probe.PeriodSeconds = 0, 1
		}
	}
}

// UseShippedNames is for an exclusive test that applies a manifest or the chart unchanged. It gives the image
// under test the shipped name, points the helpers at the shipped install, and removes that afterwards.
func (e *Env) UseShippedNames() *Env {
	e.T.Helper()
	e.requireExclusive()
	e.TagImage(Image(), shippedImage)
	e.System, e.Provisioner, e.Class, e.Base = shippedNamespace, shippedProvisioner, shippedClass, shippedBase
	e.Must(removeShippedInstall())
	return e
}
