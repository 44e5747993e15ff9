package kit

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// Images that every node has. None can be pulled, so pods need the pull policy IfNotPresent.
const (
	Busybox = "busybox:stable"
	// MinimalImage has sh, mkdir and rm, and nothing else.
	MinimalImage = "sh-mkdir-rm:test"
)

const (
	product      = "local-path-provisioner"
	shippedImage = product + ":dev"
	// Version is what the binary under test calls itself.
	Version = "e2e"
)

// digest names the binary under test, so that runs from different sources do not replace each other's image.
var digest string

// Image returns the name of the product's image under test.
func Image() string { return product + ":" + digest }

// Binary returns the path of the product's binary under test.
func Binary() string { return filepath.Join(cluster.state, "builds", digest, product) }

func build() (string, error) {
	if binary := os.Getenv(binaryVariable); binary != "" {
		return filepath.Abs(binary)
	}
	binary := Path("dist", "e2e", product)
	return binary, compile(Path(), Version, binary)
}

// compile builds the product from a source tree.
func compile(tree, version, binary string) error {
	command := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w -X main.version="+version, "-o", binary, ".")
	command.Dir = tree
	command.Env = append(os.Environ(), "CGO_ENABLED=0")
	_, err := output(command)
	return err
}

// keepBinary copies the binary to where no later build changes it.
func keepBinary() error {
	content, err := os.ReadFile(os.Getenv(binaryVariable))
	if err != nil {
		return err
	}
	digest = fmt.Sprintf("e2e-%.6x", sha256.Sum256(content))
	return once("binary-"+digest, func() error {
		if err := os.MkdirAll(filepath.Dir(Binary()), 0o755); err != nil {
			return err
		}
		return os.WriteFile(Binary(), content, 0o755)
	})
}

func loadProductImage() error { return loadImage(Binary(), digest) }

// loadImage packs a binary with a shell, and loads the image on every node.
func loadImage(binary, tag string) error {
	return once("image-"+tag, func() error {
		archive := filepath.Join(cluster.state, "builds", tag+".tar")
		defer os.Remove(archive)
		command := exec.Command("release", "pack", "-tag", product+":"+tag, "-output", archive, "-busybox", Tool("busybox"), "-binary", binary)
		if _, err := output(command); err != nil {
			return err
		}
		return control("load", archive)
	})
}

// once does some work once in the cluster's life, whichever process asks.
func once(name string, work func() error) error {
	file, err := lock(name, syscall.LOCK_EX)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.Size() > 0 {
		return err
	}
	if err := work(); err != nil {
		return err
	}
	_, err = file.WriteString("done")
	return err
}

// LoadImage makes an image of a folder, loads it on every node and returns its name.
func (e *Env) LoadImage(folder string) string {
	e.T.Helper()
	name, archive := e.Unique("image")+":test", filepath.Join(e.T.TempDir(), "image.tar")
	e.Run("release", "pack", "-tag", name, "-output", archive, folder)
	e.Must(control("load", archive))
	return name
}

// TagImage gives an image a second name on every node.
func (e *Env) TagImage(image, name string) {
	e.T.Helper()
	for _, node := range machines() {
		// containerd knows an image by its full name, which ends in the short one.
		e.OnNode(node, `full=$(ctr -n k8s.io images list --quiet | grep -m1 "/$1\$")
			case $2 in *.*/*) name=$2 ;; */*) name=${full%%/*}/$2 ;; *) name=${full%/*}/$2 ;; esac
			ctr -n k8s.io images tag --force "$full" "$name"`, image, name)
	}
}
