package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

type bench struct {
	options
	client    kubernetes.Interface
	namespace string
	nodes     []corev1.Node
	seen      *timeline
	report    report
	// resident says that the warm-up has left resident helpers.
	resident bool
	// names counts the names given out.
	names int
}

func connect(ctx context.Context, o options) (*bench, error) {
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil).ClientConfig()
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	b := &bench{options: o}
	if b.client, err = kubernetes.NewForConfig(config); err != nil {
		return nil, err
	}
	class, err := b.client.StorageV1().StorageClasses().Get(ctx, o.class, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if *class.ReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		return nil, fmt.Errorf("class %s would keep every volume: use one with the reclaim policy Delete", o.class)
	}
	if err := b.findNodes(ctx); err != nil {
		return nil, err
	}
	namespace, err := b.client.CoreV1().Namespaces().Create(ctx,
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "storage-bench-"}}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	b.namespace = namespace.Name
	progress("measuring class %s (%s) on %d nodes of %s, in namespace %s", o.class, class.Provisioner, len(b.nodes), config.Host, b.namespace)
	return b, nil
}

func (b *bench) findNodes(ctx context.Context) error {
	nodes, err := b.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	// Nodes that are cordoned or not Ready have a taint too.
	b.nodes = slices.DeleteFunc(nodes.Items, func(node corev1.Node) bool { return len(node.Spec.Taints) > 0 })
	if len(b.nodes) == 0 {
		return errors.New("every node has a taint")
	}
	return nil
}

// warmUp starts the watches, and has every node pull its images.
func (b *bench) warmUp(ctx context.Context) (err error) {
	if b.seen, err = watch(ctx, b.client, b.namespace, b.controllerNamespace); err != nil {
		return err
	}
	err = b.poll(ctx, "the default service account", func(ctx context.Context) (bool, error) {
		_, err := b.client.CoreV1().ServiceAccounts(b.namespace).Get(ctx, "default", metav1.GetOptions{})
		return err == nil, nil
	})
	if err != nil {
		return err
	}
	progress("warming up")
	if _, err := b.barePods(ctx, b.batch(len(b.nodes), b.nodes...)); err != nil {
		return err
	}
	if _, _, err := b.claimCycle(ctx, b.batch(len(b.nodes), b.nodes...)); err != nil {
		return err
	}
	if b.resident = len(b.residents()) > 0; b.resident {
		progress("the helpers are resident, so the floor is a provisioner that does no work")
		return b.provideNoWork(ctx)
	}
	return nil
}

func (b *bench) poll(ctx context.Context, what string, done wait.ConditionWithContextFunc) error {
	if err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, b.patience, true, done); err != nil {
		return fmt.Errorf("waiting for %s: %w", what, err)
	}
	return nil
}

func (b *bench) cleanUp() (err error) {
	if b.resident {
		err = b.client.StorageV1().StorageClasses().Delete(context.Background(), b.namespace, metav1.DeleteOptions{})
	}
	return errors.Join(err, b.client.CoreV1().Namespaces().Delete(context.Background(), b.namespace, metav1.DeleteOptions{}))
}
