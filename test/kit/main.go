// Package kit drives the cluster of test/cluster from Go tests.
//
// Each test gets an install of its own, so most run side by side, also from several processes.
// Helpers fail the test in place of returning errors, and wait on conditions, never for a fixed time.
package kit

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	snapshotapi "github.com/kubernetes-csi/external-snapshotter/client/v8/clientset/versioned/typed/volumesnapshot/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	// stateVariable holds the cluster's folder once the process is inside the cluster's network.
	stateVariable = "E2E_CLUSTER_STATE"
	// binaryVariable names a binary to test in place of one built from the tree.
	binaryVariable = "E2E_BINARY"
	// Tests mostly wait for kubelets, so more of them than cores run at once.
	testsPerCore, mostTests = 3, 12
)

// cluster is the process's connection, set by Main.
var cluster struct {
	state     string
	config    *rest.Config
	client    kubernetes.Interface
	dynamic   dynamic.Interface
	metadata  metadata.Interface
	snapshots snapshotapi.SnapshotV1Interface
}

// Main is the TestMain of a package that uses the cluster. It builds the product as the caller,
// then runs the tests as root inside the cluster's network.
func Main(m *testing.M) {
	prepare := connect
	if os.Getenv(stateVariable) == "" {
		prepare = enter
	}
	if err := prepare(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// Path returns the absolute path of a file in the repository.
func Path(elements ...string) string { return filepath.Join(root, filepath.Join(elements...)) }

// root is the repository's folder. A test starts in its package's folder, and those that use the kit are all in test/.
var root = func() string {
	folder, err := filepath.Abs(filepath.Join("..", ".."))
	if err != nil {
		panic(err)
	}
	return folder
}()

// Tool returns the path of something that test/cluster/tools has provided.
func Tool(name string) string { return filepath.Join(cluster.state, "bin", name) }

func script() string { return Path("test", "cluster", "cluster") }

// enter replaces this process with the same one in the cluster's network.
func enter() error {
	state, err := output(exec.Command(script(), "status"))
	if err != nil {
		return err
	}
	binary, err := build()
	if err != nil {
		return err
	}
	if err := writeSnapshotCRDs(); err != nil {
		return err
	}
	args := []string{script(), "run", "env", stateVariable + "=" + strings.TrimSpace(state), binaryVariable + "=" + binary}
	return syscall.Exec(script(), append(args, os.Args...), os.Environ())
}

func connect() error {
	config, err := clientcmd.BuildConfigFromFlags("", Kubeconfig())
	if err != nil {
		return err
	}
	config.QPS = -1
	config.WarningHandler = rest.NoWarnings{}
	cluster.state, cluster.config = os.Getenv(stateVariable), config
	if cluster.client, err = kubernetes.NewForConfig(config); err != nil {
		return err
	}
	if cluster.dynamic, err = dynamic.NewForConfig(config); err != nil {
		return err
	}
	if cluster.metadata, err = metadata.NewForConfig(config); err != nil {
		return err
	}
	if cluster.snapshots, err = snapshotapi.NewForConfig(config); err != nil {
		return err
	}
	if err := snapshotv1.AddToScheme(scheme.Scheme); err != nil {
		return err
	}
	if err := keepBinary(); err != nil {
		return err
	}
	// The command line is parsed later, so -parallel still wins.
	return flag.Set("test.parallel", strconv.Itoa(min(testsPerCore*runtime.NumCPU(), mostTests)))
}

// Kubeconfig returns the path of the cluster admin's credentials.
func Kubeconfig() string { return os.Getenv("KUBECONFIG") }

// Config returns the cluster admin's client settings.
func Config() *rest.Config { return rest.CopyConfig(cluster.config) }
