package kit

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The mark outlives a killed run, so the next test knows to restore the cluster.
func disturbedMark() string { return filepath.Join(cluster.state, "disturbed") }
func markDisturbed() error  { return os.WriteFile(disturbedMark(), nil, 0o644) }

// restoreCluster undoes whatever an exclusive test did to the control plane and the nodes.
func restoreCluster() error {
	if _, err := os.Stat(disturbedMark()); os.IsNotExist(err) {
		return nil
	}
	if err := healAll(); err != nil {
		return err
	}
	if err := control("apiserver", "start"); err != nil {
		return err
	}
	// A later test must not go back to a moment of this one.
	if err := os.RemoveAll(filepath.Join(cluster.state, "etcd.saved")); err != nil {
		return err
	}
	aliases.Clear()
	for _, machine := range machines() {
		if err := restoreNode(machine); err != nil {
			return err
		}
	}
	others := metav1.ListOptions{FieldSelector: "metadata.name!=" + strings.Join(machines(), ",metadata.name!=")}
	if err := cluster.client.CoreV1().Nodes().DeleteCollection(context.Background(), metav1.DeleteOptions{}, others); err != nil {
		return err
	}
	if err := removeShippedInstall(); err != nil {
		return err
	}
	return os.Remove(disturbedMark())
}

func restoreNode(name string) error {
	undo := []string{"thaw", name}
	if !plugged(name) {
		undo = []string{"power", "off", name}
	}
	if err := control(undo...); err != nil {
		return err
	}
	if err := os.RemoveAll(DiskPath(name, fstab)); err != nil {
		return err
	}
	var since time.Time
	_, err := cluster.client.CoreV1().Nodes().Get(context.Background(), name, metav1.GetOptions{})
	if err != nil || onNode(name, `test -e /run/kubelet.pid; ! grep -q . /etc/kubelet.flags`).Run() != nil {
		since = time.Now()
		if err := control("power", "on", name); err != nil {
			return err
		}
		if err := control("kubelet", "start", name); err != nil {
			return err
		}
	}
	if err := awaitNode(name, since); err != nil {
		return err
	}
	return editNode(name, func(node *corev1.Node) {
		maps.DeleteFunc(node.Labels, func(key, _ string) bool {
			return !slices.Contains([]string{corev1.LabelOSStable, corev1.LabelArchStable}, strings.TrimPrefix(key, "beta."))
		})
		node.Labels[corev1.LabelHostname] = name
		node.Spec.Taints, node.Spec.Unschedulable = nil, false
	})
}
