package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

func pushCommand(flags *flag.FlagSet) func() error {
	var s source
	s.define(flags)
	return func() error {
		if err := s.validate(); err != nil {
			return err
		}
		tag, err := name.NewTag(s.image())
		if err != nil {
			return err
		}
		index, err := builtIndex(s)
		if err != nil {
			return err
		}
		// The image goes first, so that no chart names one that is missing.
		if err := remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
			return err
		}
		say("pushed %s", tag)
		return pushChart(s)
	}
}

func pushChart(s source) error {
	content, err := os.ReadFile(s.path(chartNameFile))
	if err != nil {
		return fmt.Errorf("run `make release` again: %w", err)
	}
	chart := strings.TrimSpace(string(content))
	tag, err := name.NewTag(chart)
	if err != nil {
		return fmt.Errorf("%s: %w", s.path(chartNameFile), err)
	}
	// Helm adds the chart's name and version.
	if _, err := output(nil, "helm", "push", s.path(s.chartFile()), "oci://"+path.Dir(chart), fmt.Sprint("--plain-http=", onLoopback(tag.Registry))); err != nil {
		return err
	}
	say("pushed oci://%s", chart)
	return nil
}

func onLoopback(r name.Registry) bool {
	host, _, _ := net.SplitHostPort(r.RegistryStr())
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}

// builtIndex reads the image of a release that is whole, and that was built for this registry.
func builtIndex(s source) (v1.ImageIndex, error) {
	if _, err := os.Stat(s.path(checksumsFile)); err != nil {
		return nil, fmt.Errorf("run `make release` first: %w", err)
	}
	folder, err := layout.ImageIndexFromPath(s.path(imageFolder))
	if err != nil {
		return nil, err
	}
	listed, err := folder.IndexManifest()
	if err != nil {
		return nil, err
	}
	for _, entry := range listed.Manifests {
		if entry.Annotations[annImageName] == s.image() {
			return folder.ImageIndex(entry.Digest)
		}
	}
	return nil, fmt.Errorf("the chart and manifests in %s name another image than %s; run `make release` with this REGISTRY", s.path(""), s.image())
}

func serveCommand(flags *flag.FlagSet) func() error {
	address := flags.String("address", "127.0.0.1:5000", "where to listen")
	return func() error {
		return http.ListenAndServe(*address, registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	}
}
