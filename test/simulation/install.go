//go:build linux

package simulation

import (
	"context"
	"io"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"github.com/sirupsen/logrus"
	"github.com/spf13/pflag"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/options"
	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/controller"
	"local-path-provisioner/internal/controller/metrics"
	"local-path-provisioner/internal/kube/events"
)

const (
	provisioner = options.DefaultProvisionerName
	system      = "system"
	tenant      = "shop"

	// retainedClass is the VolumeSnapshotClass with the policy Retain. The default one has Delete.
	retainedClass = "retained"

	configText = `{"nodePathMap":[{"node":"` + config.DefaultNode + `","paths":["/a"]},{"node":"n3","paths":["/a","/b"]}]}`
)

var classParameters = map[string]map[string]string{
	"plain":    nil,
	"archived": {"onDelete": "archive", "archiveFor": "1h"},
	"careful":  {"onDelete": "archive", "requireBasePath": "true"},
}

func (w *world) controllerFlags() []string {
	flags := []string{
		"--namespace=" + system, "--config=" + configText, "--allow-move", "--allow-pause", "--node-gone-grace=10s", "--worker-threads=8",
		"--snapshots", "--snapshot-pause-gap=2s",
	}
	if w.hasStandbys {
		flags = append(flags, "--standby")
	}
	return flags
}

func (w *world) controllerPod() corev1.PodSpec {
	return corev1.PodSpec{Containers: []corev1.Container{{Image: "ours", Command: []string{task.Binary, "start"}, Args: w.controllerFlags()}}}
}

// install makes the nodes, the classes, and the Deployment by which the admin's commands find the controller.
func (w *world) install() {
	w.machines = []*machine{w.newMachine("n1", "/a"), w.newMachine("n2", "/a"), w.newMachine("n3", "/a", "/b")}
	for _, name := range []string{"plain", "archived", "careful"} {
		w.api.add(byAdmin, &storagev1.StorageClass{
			ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: provisioner, Parameters: classParameters[name],
			ReclaimPolicy: new(corev1.PersistentVolumeReclaimDelete), VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
		})
	}
	w.api.add(byAdmin, &snapshotv1.VolumeSnapshotClass{
		ObjectMeta: metav1.ObjectMeta{Name: "usual", Annotations: map[string]string{snapshot.AnnDefaultClass: "true"}},
		Driver:     provisioner, DeletionPolicy: snapshotv1.VolumeSnapshotContentDelete,
	})
	w.api.add(byAdmin, &snapshotv1.VolumeSnapshotClass{
		ObjectMeta: metav1.ObjectMeta{Name: retainedClass}, Driver: provisioner, DeletionPolicy: snapshotv1.VolumeSnapshotContentRetain,
	})
	w.api.add(byAdmin, &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: system, Name: "controller"},
		Spec:       appsv1.DeploymentSpec{Template: corev1.PodTemplateSpec{Spec: w.controllerPod()}},
	})
}

type controllerProcess struct {
	client  *client
	cancel  context.CancelFunc
	started time.Time
}

// startController does nothing if one runs.
func (w *world) startController() {
	if w.controller != nil || w.controllerIsOff {
		return
	}
	w.step("  the controller starts")
	w.snapshots.cached = nil
	ctx, cancel := context.WithCancel(context.Background())
	w.controller = &controllerProcess{client: w.newClient(task.Binary), cancel: cancel, started: time.Now()}

	log := controller.NewLogger(io.Discard, "text", false)
	log.SetLevel(logrus.PanicLevel)
	process := &controller.Process{
		Self: &corev1.Pod{Spec: w.controllerPod()}, Log: log, Client: w.controller.client, Snapshots: w.controller.client.snapshots,
		Metrics: metrics.New("simulated"), Events: events.To(w.standbys, log),
	}
	flags := pflag.NewFlagSet("start", pflag.ContinueOnError)
	process.Flags.Define(flags)
	w.check(flags.Parse(w.controllerFlags()))
	version, err := config.FilesOf(&corev1.ConfigMap{Data: map[string]string{"config.json": configText}}).Build(true)
	w.check(err)
	process.Config.Store(version)
	if w.hasStandbys {
		w.background.Go(func() { w.product.LeadWithSyncers(ctx, process, syncers{alive: ctx, machines: w.machines}) })
	} else {
		w.background.Go(func() { w.product.Lead(ctx, process) })
	}
}

// killController cuts the client off first, so that nothing is cleaned up.
func (w *world) killController() {
	if w.controller != nil {
		w.controller.client.cutOffAfter(0)
		w.controller.cancel()
		w.controller = nil
	}
}

// superviseController replaces a controller that has made its last write.
func (w *world) superviseController() {
	if w.controller != nil && w.controller.client.isCutOff() {
		w.step("  the controller is dead")
		w.killController()
		w.after(w.between(0, 5*time.Second), w.startController)
	}
}
