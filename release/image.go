package main

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

const description = "Gives pods persistent storage in directories on their node's disk"

// imageSpec is all that decides an image's bytes.
type imageSpec struct {
	platform
	layers  [][]file
	command []string
	labels  map[string]string
	created time.Time
	// compression is a level of package gzip.
	compression int
}

func (s imageSpec) image() (v1.Image, error) {
	oci := s.oci()
	image, err := mutate.ConfigFile(mutate.MediaType(empty.Image, types.OCIManifestSchema1), &v1.ConfigFile{
		OS: oci.OS, Architecture: oci.Architecture, Variant: oci.Variant, Created: v1.Time{Time: s.created}, RootFS: v1.RootFS{Type: "layers"},
		// Helper pods run as root and name their own command, so an image sets neither a user nor an entry point.
		Config: v1.Config{Env: []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}, Cmd: s.command, Labels: s.labels},
	})
	if err != nil {
		return nil, err
	}
	for _, files := range s.layers {
		// With no date in it, the shell's layer stays the same from one release to the next.
		packed, err := tarGz(withParents(files), time.Unix(0, 0), s.compression)
		if err != nil {
			return nil, err
		}
		open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed)), nil }
		layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer))
		if err != nil {
			return nil, err
		}
		if image, err = mutate.AppendLayers(image, layer); err != nil {
			return nil, err
		}
	}
	return mutate.ConfigMediaType(image, types.OCIConfigJSON), nil
}

// write writes the image in the form of `docker save`.
func (s imageSpec) write(tag, archive string) error {
	reference, err := name.NewTag(tag)
	if err != nil {
		return err
	}
	image, err := s.image()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(archive), 0o755); err != nil {
		return err
	}
	return tarball.WriteToFile(archive, reference, image)
}

func productLayer(content []byte) []file { return []file{program("usr/local/bin/"+product, content)} }

func productImage(b binary, s source, shell []file) imageSpec {
	return imageSpec{
		platform: b.platform, command: []string{product}, labels: s.labels(), created: s.date, compression: gzip.DefaultCompression,
		layers: [][]file{shell, append(productLayer(b.content), below("usr/share/doc/"+product, b.licenses)...)},
	}
}

func imageCommand(flags *flag.FlagSet) func() error {
	arch := flags.String("arch", runtime.GOARCH, "the image's architecture, as GOARCH")
	version := flags.String("version", "dev", "the version that the binary reports")
	tag := flags.String("tag", product+":dev", "the image's name")
	archive := flags.String("output", "dist/image.tar", "the archive to write")
	busybox := flags.String("busybox", "", "a static busybox of this machine's, in place of Debian's")
	return func() error {
		p, err := imagePlatform(*arch)
		var base []file
		switch {
		case err != nil:
		case *busybox == "":
			base, err = debianShell(p)
		case p.arch == runtime.GOARCH:
			base, err = shell(*busybox, *busybox)
		default:
			err = fmt.Errorf("BUSYBOX can only be this machine's, and the image is for %s", p.arch)
		}
		if err != nil {
			return err
		}
		b, err := compile(p, *version)
		if err != nil {
			return err
		}
		return productImage(b, source{version: *version, date: time.Unix(0, 0).UTC()}, base).write(*tag, *archive)
	}
}

func debianShell(p platform) ([]file, error) {
	fetched, err := fetchShells(p)
	if err != nil {
		return nil, err
	}
	return fetched.rootOf(p)
}

// packCommand makes a layer of each folder in its arguments.
func packCommand(flags *flag.FlagSet) func() error {
	tag := flags.String("tag", "", "the image's name")
	archive := flags.String("output", "", "the archive to write")
	busybox := flags.String("busybox", "", "a static busybox to lay out as the first layer")
	binary := flags.String("binary", "", "a build of the product to add")
	command := flags.String("command", `["sh"]`, "the image's command, as a JSON list")
	return func() error {
		spec := imageSpec{platform: platform{"linux", runtime.GOARCH}, compression: gzip.NoCompression}
		if err := json.Unmarshal([]byte(*command), &spec.command); err != nil {
			return fmt.Errorf("-command: %w", err)
		}
		if *busybox != "" {
			base, err := shell(*busybox, *busybox)
			if err != nil {
				return err
			}
			spec.layers = append(spec.layers, base)
		}
		if *binary != "" {
			content, err := os.ReadFile(*binary)
			if err != nil {
				return err
			}
			spec.layers, spec.command = append(spec.layers, productLayer(content)), []string{product}
		}
		for _, folder := range flags.Args() {
			files, err := readFolder(folder)
			if err != nil {
				return err
			}
			spec.layers = append(spec.layers, files)
		}
		return spec.write(*tag, *archive)
	}
}
