package main

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"os"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
)

const (
	imageFolder   = "image"
	checksumsFile = "checksums.txt"
	chartNameFile = "chart.txt"
	// annImageName is where containerd reads the name of an image in an OCI layout.
	annImageName = "io.containerd.image.name"
)

func buildCommand(flags *flag.FlagSet) func() error {
	var s source
	s.define(flags)
	flags.StringVar(&s.url, "url", "", "the project's page on GitHub, for the image's labels and the krew manifest")
	flags.StringVar(&s.charts, "charts", "", "where the chart goes, if not to the registry's usual place for it")
	return func() error {
		if err := s.validate(); err != nil {
			return err
		}
		if err := s.readCommit(); err != nil {
			return err
		}
		return build(s)
	}
}

func build(s source) error {
	shells, err := fetchShells(imagePlatforms...)
	if err != nil {
		return err
	}
	var binaries []binary
	for _, p := range pluginPlatforms {
		b, err := compile(p, s.version)
		if err != nil {
			return err
		}
		binaries = append(binaries, b)
	}
	index, err := imageIndex(s, binaries, shells)
	if err != nil {
		return err
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	installs, err := installFiles(s, "deploy")
	if err != nil {
		return err
	}
	plugins, err := pluginFiles(s, binaries)
	if err != nil {
		return err
	}
	bill, err := sbom(s, binaries, shells)
	if err != nil {
		return err
	}
	pinned := text("image.txt", fmt.Appendf(nil, "%s@%s\n", s.image(), digest))
	if err := write(s, index, slices.Concat(installs, plugins, []file{bill, pinned, chartName(s)})); err != nil {
		return err
	}
	say("wrote %s, with the image %s", s.path(""), digest)
	return nil
}

// chartName tells `release push`, and whoever signs the chart, where that goes.
func chartName(s source) file { return text(chartNameFile, []byte(s.chart()+"\n")) }

func imageIndex(s source, binaries []binary, shells shells) (v1.ImageIndex, error) {
	index := mutate.Annotations(empty.Index, s.labels()).(v1.ImageIndex)
	for _, b := range binaries {
		if b.os != "linux" {
			continue
		}
		base, err := shells.rootOf(b.platform)
		if err != nil {
			return nil, err
		}
		image, err := productImage(b, s, base).image()
		if err != nil {
			return nil, err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: b.oci()}})
	}
	return index, nil
}

// write ends with the checksums, so that a release which has them is whole.
func write(s source, index v1.ImageIndex, files []file) error {
	if err := os.RemoveAll(s.path("")); err != nil {
		return err
	}
	folder, err := layout.Write(s.path(imageFolder), empty.Index)
	if err != nil {
		return err
	}
	if err := folder.AppendIndex(index, layout.WithAnnotations(map[string]string{annImageName: s.image()})); err != nil {
		return err
	}
	var sums []byte
	for _, f := range files {
		if err := os.WriteFile(s.path(f.name), f.content, 0o644); err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(f.content), f.name)
	}
	return os.WriteFile(s.path(checksumsFile), sums, 0o644)
}
