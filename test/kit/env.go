package kit

import (
	"context"
	"fmt"
	"os"
	"path"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	snapshotapi "github.com/kubernetes-csi/external-snapshotter/client/v8/clientset/versioned/typed/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/kubernetes"
)

// Env is one test's share of the cluster. When the test ends, its namespaces and folders go,
// and so does every class, PV, cluster role, binding and admission policy whose name holds Name.
type Env struct {
	T      T
	Ctx    context.Context
	Client kubernetes.Interface
	// Snapshots works after InstallSnapshotCRDs.
	Snapshots snapshotapi.SnapshotV1Interface

	// Name is unique to the test.
	Name string
	// Namespace holds the test's claims and pods.
	Namespace string
	// Dir is the test's folder on each node, and Shared one that all nodes share. Neither exists at first.
	Dir, Shared string

	// The install that helpers act on. A test that installs the product in its own way may set these.

	// System is the namespace of the controller and its helper pods.
	System                string
	Deployment, ConfigMap string
	Provisioner, Class    string
	// Base is the base path, below Dir.
	Base string

	exclusive bool
	abandoned bool
	counter   atomic.Int64
	replicas  int32
	pastLogs  strings.Builder
	disks     disks
}

// Parallel starts a test that leaves nodes and control plane alone, and so runs beside others.
func Parallel(t *testing.T) *Env {
	t.Helper()
	t.Parallel()
	return newEnv(t, false)
}

// Exclusive starts a test that has the cluster to itself. Afterwards nodes get back their power,
// kubelets, names, labels and taints, partitions heal, and the API server is started.
func Exclusive(t *testing.T) *Env {
	t.Helper()
	return newEnv(t, true)
}

func newEnv(t *testing.T, exclusive bool) *Env {
	t.Helper()
	name := "e2e-" + rand.String(6)
	e := &Env{
		T: T{t}, Ctx: context.Background(), Client: cluster.client, Snapshots: cluster.snapshots, exclusive: exclusive,
		Name: name, Namespace: name, Dir: nodeDir(name), Shared: sharedDir(name),
		System: systemNamespace(name), Deployment: product, ConfigMap: "local-path-config",
		Provisioner: "example.test/" + name, Class: name, Base: path.Join(nodeDir(name), "base"),
	}
	t.Cleanup(func() { RepeatReasons(t) })
	how := syscall.LOCK_SH
	if exclusive {
		how = syscall.LOCK_EX
	}
	e.hold(lockCluster(how))
	e.hold(lock(path.Join(testLocks, name), syscall.LOCK_EX))
	t.Cleanup(e.finish)
	if exclusive {
		e.Must(markDisturbed())
	}
	e.CreateNamespace(e.Namespace)
	return e
}

func systemNamespace(name string) string { return name + "-system" }
func nodeDir(name string) string         { return "/opt/" + name }
func sharedDir(name string) string       { return "/shared/" + name }

func (e *Env) hold(lock *os.File, err error) {
	e.T.Helper()
	e.Must(err)
	e.T.Cleanup(func() { lock.Close() })
}

func (e *Env) finish() {
	if e.T.Failed() {
		e.dump()
	}
	if e.abandoned {
		return
	}
	if e.exclusive {
		e.Must(restoreCluster())
	}
	e.Must(removeTest(e.Name))
}

// Needs skips the test if the cluster is older than the release of Kubernetes, such as "1.30", that brought a feature.
func (e *Env) Needs(feature, release string) *Env {
	e.T.Helper()
	server, err := e.Client.Discovery().ServerVersion()
	e.Must(err)
	if !version.MustParseGeneric(server.GitVersion).AtLeast(version.MustParseGeneric(release)) {
		e.T.Skipf("%s needs Kubernetes %s, and this is %s", feature, release, server.GitVersion)
	}
	return e
}

// Part runs a subtest that shares the test's install, so that its failure does not hide that of the next.
func (e *Env) Part(name string, test func()) {
	whole := e.T
	defer func() { e.T = whole }()
	whole.Run(name, func(t *testing.T) {
		e.T = T{t}
		test()
	})
}

// Abandon leaves the clean-up to the next test, for a cluster that is about to be thrown away.
func (e *Env) Abandon() { e.abandoned = true }

// Must ends the test if there is an error.
func (e *Env) Must(err error) {
	e.T.Helper()
	if err != nil {
		e.T.Fatal(err)
	}
}

// Unique returns a new name that marks a cluster-wide object as this test's.
func (e *Env) Unique(kind string) string {
	return fmt.Sprintf("%s-%s-%d", e.Name, kind, e.counter.Add(1))
}

// CreateNamespace makes a namespace that takes pods at once. It goes with the test if its name holds Name.
func (e *Env) CreateNamespace(name string) {
	e.T.Helper()
	_, err := e.Client.CoreV1().Namespaces().Create(e.Ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	e.Must(err)
	e.Await("the default service account", func() error {
		_, err := e.Client.CoreV1().ServiceAccounts(name).Get(e.Ctx, "default", metav1.GetOptions{})
		return err
	})
}

func (e *Env) requireExclusive() {
	e.T.Helper()
	if !e.exclusive {
		e.T.Fatal("this would disturb other tests: start the test with kit.Exclusive")
	}
}
