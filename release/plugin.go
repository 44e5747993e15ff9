package main

import (
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"slices"

	"sigs.k8s.io/yaml"
)

// pluginProgram is the name under which kubectl finds `kubectl local-path`.
const pluginProgram = "kubectl-local_path"

// pluginFiles returns an archive of the plugin for each platform, and the krew manifest that lists those which krew knows.
func pluginFiles(s source, binaries []binary) ([]file, error) {
	if s.url == "" {
		say("without URL, the krew manifest points at example.com, and works only with `kubectl krew install --archive`")
	}
	page := cmp.Or(s.url, "https://example.com/"+product)
	var files []file
	var platforms []map[string]any
	for _, b := range binaries {
		name := pluginProgram
		if b.os == "windows" {
			name += ".exe"
		}
		packed, err := tarGz(append([]file{program(name, b.content)}, b.licenses...), s.date, gzip.DefaultCompression)
		if err != nil {
			return nil, err
		}
		archive := text(fmt.Sprintf("%s_%s_%s.tar.gz", pluginProgram, s.version, b.platform), packed)
		files = append(files, archive)
		if !slices.Contains(krewPlatforms, b.platform) {
			continue
		}
		platforms = append(platforms, map[string]any{
			"selector": map[string]any{"matchLabels": map[string]string{"os": b.os, "arch": b.arch}},
			"uri":      page + "/releases/download/" + s.version + "/" + archive.name,
			"sha256":   fmt.Sprintf("%x", sha256.Sum256(packed)),
			"bin":      name,
		})
	}
	manifest, err := yaml.Marshal(map[string]any{
		"apiVersion": "krew.googlecontainertools.github.com/v1alpha2", "kind": "Plugin", "metadata": map[string]string{"name": "local-path"},
		"spec": map[string]any{
			"version": s.version, "homepage": page, "platforms": platforms,
			"shortDescription": "Manage the volumes of " + product,
			"description":      "Lists, checks and moves the volumes of " + product + ", and restores directories that have no PV.\n",
		},
	})
	return append(files, text("local-path.yaml", manifest)), err
}
