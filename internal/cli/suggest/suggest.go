// Package suggest finds the values that a shell offers. It asks only the API server and starts no helper, and what fails is left out.
package suggest

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"

	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/cli/install"
	"local-path-provisioner/internal/copies"
	"local-path-provisioner/internal/kube"
)

// Cluster is what the command line has said so far.
type Cluster struct {
	Client kubernetes.Interface
	// Snapshots may be nil.
	Snapshots kube.SnapshotClient
	Namespace string
	// Provisioner is empty unless the admin has named one.
	Provisioner string
}

// Source returns values of one kind.
type Source func(context.Context, Cluster) []string

// everything lets the API server answer from its cache.
var everything = metav1.ListOptions{ResourceVersion: "0"}

// All returns the sources' values in order, each once. It leaves out those that a terminal would not show as they are.
func All(ctx context.Context, c Cluster, sources ...Source) (found []string) {
	for _, source := range sources {
		found = append(found, source(ctx, c)...)
	}
	found = slices.DeleteFunc(found, func(value string) bool { return value == "" || copies.Quote(value) != value })
	slices.Sort(found)
	return slices.Compact(found)
}

// Prefixed puts a text before each of a source's values.
func Prefixed(prefix string, source Source) Source {
	return func(ctx context.Context, c Cluster) (found []string) {
		for _, value := range source(ctx, c) {
			found = append(found, prefix+value)
		}
		return found
	}
}

// Namespaces is a Source.
func Namespaces(ctx context.Context, c Cluster) []string {
	return names(c.Client.CoreV1().Namespaces().List(ctx, everything))
}

// Nodes is a Source.
func Nodes(ctx context.Context, c Cluster) []string {
	return names(c.Client.CoreV1().Nodes().List(ctx, everything))
}

// Classes is a Source of StorageClasses.
func Classes(ctx context.Context, c Cluster) []string {
	return names(c.Client.StorageV1().StorageClasses().List(ctx, everything))
}

// Provisioners is a Source of the installs' names.
func Provisioners(ctx context.Context, c Cluster) (found []string) {
	installs, _ := install.All(ctx, c.Client)
	for _, in := range installs {
		found = append(found, in.Provisioner)
	}
	return found
}

// BasePaths is a Source of those in the install's config.
func BasePaths(ctx context.Context, c Cluster) []string {
	installs, _ := install.All(ctx, c.Client)
	in, err := install.Choose(installs, c.Provisioner)
	if err != nil {
		return nil
	}
	version, err := in.Source.Load(ctx)
	if err != nil {
		return nil
	}
	return version.Config.BasePaths()
}

// Snapshots is a Source of the names that `snapshots` lists for the namespace.
func Snapshots(ctx context.Context, c Cluster) (found []string) {
	if c.Snapshots == nil {
		return nil
	}
	list, err := c.Snapshots.SnapshotV1().VolumeSnapshots(c.Namespace).List(ctx, everything)
	if err != nil {
		return nil
	}
	for i := range list.Items {
		found = append(found, snapshot.NameOf(&list.Items[i]))
	}
	return found
}

// SnapshotClasses is a Source of VolumeSnapshotClasses.
func SnapshotClasses(ctx context.Context, c Cluster) []string {
	if c.Snapshots == nil {
		return nil
	}
	return names(c.Snapshots.SnapshotV1().VolumeSnapshotClasses().List(ctx, everything))
}

// OfKind is a Source of KIND/NAME for a kind of the namespace's claims, pods or workloads, spelt as the admin has typed it.
func OfKind(kind string) Source {
	return Prefixed(kind+"/", func(ctx context.Context, c Cluster) []string {
		switch kind {
		case "pvc", "persistentvolumeclaim":
			return Claims(ctx, c)
		case "pod", "po":
			return names(c.Client.CoreV1().Pods(c.Namespace).List(ctx, everything))
		case "statefulset", "sts":
			return names(c.Client.AppsV1().StatefulSets(c.Namespace).List(ctx, everything))
		case "deployment", "deploy":
			return names(c.Client.AppsV1().Deployments(c.Namespace).List(ctx, everything))
		case "daemonset", "ds":
			return names(c.Client.AppsV1().DaemonSets(c.Namespace).List(ctx, everything))
		case "cronjob", "cj":
			return names(c.Client.BatchV1().CronJobs(c.Namespace).List(ctx, everything))
		case "job":
			return names(c.Client.BatchV1().Jobs(c.Namespace).List(ctx, everything))
		}
		return nil
	})
}

func names(list runtime.Object, err error) (found []string) {
	if err != nil {
		return nil
	}
	items, _ := meta.ExtractList(list)
	for _, item := range items {
		if object, ok := item.(metav1.Object); ok {
			found = append(found, object.GetName())
		}
	}
	return found
}
