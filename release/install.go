package main

import (
	"compress/gzip"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
)

// installFiles returns the manifests and the packaged chart, each naming the release's image.
func installFiles(s source, deploy string) ([]file, error) {
	var files []file
	for _, manifest := range []struct {
		name, path string
		hasImage   bool
	}{
		{"local-path-storage.yaml", "local-path-storage.yaml", true},
		{"local-path-storage-kind.yaml", "kind/local-path-storage.yaml", true},
		{"local-path-storage-recommended.yaml", "recommended/local-path-storage.yaml", true},
		{"values-recommended.yaml", "recommended/values.yaml", false},
		{"values-kube-prometheus-stack.yaml", "monitoring/kube-prometheus-stack.yaml", false},
		{"values-k3s.yaml", "k3s/values.yaml", false},
		{"admission-policy.yaml", "admission-policy.yaml", false},
	} {
		content, err := os.ReadFile(filepath.Join(deploy, manifest.path))
		if err != nil {
			return nil, err
		}
		if files = append(files, text(manifest.name, content)); manifest.hasImage {
			if err := setValue(files, manifest.name, " +image", s.image()); err != nil {
				return nil, err
			}
		}
	}
	crds, err := output(nil, filepath.Join(deploy, "snapshot-crds"))
	if err != nil {
		return nil, err
	}
	chart, err := packageChart(s, filepath.Join(deploy, "chart", product))
	return append(files, text("snapshot-crds.yaml", []byte(crds+"\n")), chart), err
}

// packageChart does what `helm package` does, but with the commit's date on every file.
func packageChart(s source, folder string) (file, error) {
	files, err := readFolder(folder)
	if err != nil {
		return file{}, err
	}
	for _, edit := range [][3]string{
		{"Chart.yaml", "version", s.chartVersion()},
		{"Chart.yaml", "appVersion", s.version},
		{"values.yaml", "  repository", s.repository()},
	} {
		if err := setValue(files, edit[0], edit[1], edit[2]); err != nil {
			return file{}, err
		}
	}
	packed, err := tarGz(below(product, files), s.date, gzip.DefaultCompression)
	return text(s.chartFile(), packed), err
}

// setValue edits YAML as text, which keeps its comments. Exactly one line must give the key an unquoted value.
func setValue(files []file, name, key, value string) error {
	line := regexp.MustCompile(`(?m)^(` + key + `: )[^"\s]\S*$`)
	i := slices.IndexFunc(files, func(f file) bool { return f.name == name })
	if i < 0 || len(line.FindAll(files[i].content, -1)) != 1 {
		return fmt.Errorf("%s must have exactly one line that matches %s", name, line)
	}
	files[i].content = line.ReplaceAll(files[i].content, []byte("${1}"+value))
	return nil
}
