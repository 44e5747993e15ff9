// Package kube connects to the cluster, and keeps lean, indexed caches of its objects.
// What the caches return is shared, and must not be changed.
package kube

import (
	"context"
	"errors"
	"fmt"
	"os"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Config finds the cluster: by the flag, else $KUBECONFIG, else the pod's own account, else the home folder's file.
func Config(kubeconfig string) (*rest.Config, error) {
	config, err := find(kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("finding the cluster (set --kubeconfig when running outside it): %w", err)
	}
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	// Each helper would otherwise repeat the namespace's Pod Security warning.
	config.WarningHandler = rest.NoWarnings{}
	return config, nil
}

func find(kubeconfig string) (*rest.Config, error) {
	if kubeconfig == "" && os.Getenv(clientcmd.RecommendedConfigPathEnvVar) == "" {
		if config, err := rest.InClusterConfig(); !errors.Is(err, rest.ErrNotInCluster) {
			return config, err
		}
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
}

// OwnPod returns the pod that this process runs in, or nil if it runs in none that it may read.
func OwnPod(ctx context.Context, client kubernetes.Interface, name string, fallbackNamespace string) (*corev1.Pod, error) {
	if os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
		return nil, nil //nolint:nilnil // Running outside the cluster is no error.
	}
	namespace := fallbackNamespace
	if own, err := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace"); err == nil {
		namespace = string(own)
	}
	pod, err := client.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return nil, nil //nolint:nilnil // The caller says what is lost without it.
	}
	return pod, err
}
