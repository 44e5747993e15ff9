package main

import (
	"fmt"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// platform is a system and a processor, as Go and images name them.
type platform struct{ os, arch string }

var (
	imagePlatforms = []platform{
		{"linux", "amd64"}, {"linux", "arm64"}, {"linux", "arm"}, {"linux", "ppc64le"}, {"linux", "riscv64"}, {"linux", "s390x"},
	}
	pluginPlatforms = append(slices.Clone(imagePlatforms), platform{"darwin", "amd64"}, platform{"darwin", "arm64"}, platform{"windows", "amd64"})
	// krew's index refuses a manifest that names any other platform of ours. Its list is in krew's cmd/validate-krew-manifest.
	krewPlatforms = []platform{
		{"linux", "amd64"}, {"linux", "arm64"}, {"linux", "arm"}, {"linux", "ppc64le"}, {"darwin", "amd64"}, {"darwin", "arm64"}, {"windows", "amd64"},
	}
)

// imagePlatform returns the platform for a value of GOARCH.
func imagePlatform(arch string) (platform, error) {
	var known []string
	for _, p := range imagePlatforms {
		if known = append(known, p.arch); p.arch == arch {
			return p, nil
		}
	}
	return platform{}, fmt.Errorf("there is no image for the architecture %q; GOARCH may be %s", arch, strings.Join(known, ", "))
}

func (p platform) String() string { return p.os + "_" + p.arch }

func (p platform) oci() *v1.Platform {
	return &v1.Platform{OS: p.os, Architecture: p.arch, Variant: map[string]string{"arm": "v7"}[p.arch]}
}

// variables pins all that Go would otherwise take from the builder's environment.
func (p platform) variables() []string {
	return []string{
		"CGO_ENABLED=0", "GOFLAGS=", "GOOS=" + p.os, "GOARCH=" + p.arch,
		"GOAMD64=v1", "GOARM=7", "GOARM64=v8.0", "GOPPC64=power8", "GORISCV64=rva20u64",
	}
}
