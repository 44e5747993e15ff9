// Package install finds a provisioner in a cluster, and reads from its Deployment how it was started.
package install

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/options"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/helperpod/podspec"
)

// ErrNone says that the cluster has no install.
var ErrNone = errors.New("no Deployment in this cluster runs `" + task.Binary + " start`; is --context right?")

// Install is one controller and its settings.
type Install struct {
	podspec.Install
	Deployment *appsv1.Deployment
	Source     config.Source
	Flags      options.Start
}

// Name is the Deployment's namespace and name.
func (in Install) Name() string { return in.Deployment.Namespace + "/" + in.Deployment.Name }

// Serves reports whether a class may name the install so.
func (in Install) Serves(provisioner string) bool {
	return provisioner == in.Provisioner || provisioner != "" && provisioner == in.Flags.CapacityProvisioner
}

// All returns every install in the cluster, whether it came by manifest, chart, k3s or kind.
func All(ctx context.Context, client kubernetes.Interface) ([]Install, error) {
	deployments, err := client.AppsV1().Deployments("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("looking for the provisioner's Deployment: %w", err)
	}
	var all []Install
	for i := range deployments.Items {
		if in, ok := read(&deployments.Items[i]); ok {
			in.Source.Client = client
			all = append(all, in)
		}
	}
	return all, nil
}

// Choose returns the install with this provisioner name or, given none, the only one.
func Choose(all []Install, provisioner string) (Install, error) {
	if len(all) == 0 {
		return Install{}, ErrNone
	}
	chosen := slices.DeleteFunc(slices.Clone(all), func(in Install) bool { return provisioner != "" && !in.Serves(provisioner) })
	if running := slices.DeleteFunc(slices.Clone(chosen), scaledDown); len(running) > 0 {
		chosen = running
	}
	if len(chosen) == 1 {
		return chosen[0], nil
	}
	var names []string
	for _, in := range all {
		names = append(names, fmt.Sprintf("%s (Deployment %s)", in.Provisioner, in.Name()))
	}
	choices := "\n  " + strings.Join(names, "\n  ")
	switch {
	case len(chosen) == 0:
		return Install{}, fmt.Errorf("no provisioner is named %q; there are:%s", provisioner, choices)
	case provisioner != "":
		return Install{}, fmt.Errorf("several Deployments run as %q; remove or rename all but one:%s", provisioner, choices)
	}
	return Install{}, fmt.Errorf("there are several provisioners; choose one with --provisioner-name:%s", choices)
}

func scaledDown(in Install) bool {
	return in.Deployment.Spec.Replicas != nil && *in.Deployment.Spec.Replicas == 0
}

// Classes returns the StorageClasses that name the install's provisioner.
func (in Install) Classes(ctx context.Context) ([]storagev1.StorageClass, error) {
	all, err := in.Source.Client.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(all.Items, func(sc storagev1.StorageClass) bool { return !in.Serves(sc.Provisioner) }), nil
}
