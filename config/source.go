package config

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// Source says where the configuration is: in the ConfigMap, but for the parts that a flag puts elsewhere.
type Source struct {
	Client                   kubernetes.Interface
	Namespace, ConfigMapName string
	// ConfigFlag is the name of a .json, .yaml or .yml file, or else the config itself.
	ConfigFlag string
	// TemplateFile is the template's file. Without it, the template is looked for in the folder MountPath.
	TemplateFile, MountPath string
	AllowUnsafeTemplate     bool
	// Self is the controller's own pod, or nil. It tells which files are just the ConfigMap's keys.
	Self *corev1.Pod
}

// Load reads the configuration once. The error is Problems for a bad one, and otherwise wraps the API's.
func (s Source) Load(ctx context.Context) (*Version, error) {
	cm, err := s.Client.CoreV1().ConfigMaps(s.Namespace).Get(ctx, s.ConfigMapName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) && !s.needsConfigMap() {
		cm, err = nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading ConfigMap %s/%s: %w", s.Namespace, s.ConfigMapName, err)
	}
	v, err := s.files(cm).Build(s.AllowUnsafeTemplate)
	if err == nil && cm == nil {
		v.Warnings = append(v.Warnings, fmt.Sprintf("there is no ConfigMap %s/%s, so the default scripts apply", s.Namespace, s.ConfigMapName))
	}
	return v, err
}

// needsConfigMap reports whether the paths come from the ConfigMap. A wrong --namespace must not send volumes to the default path.
func (s Source) needsConfigMap() bool {
	return s.ConfigFlag == "" || s.configIsFile() && !s.onDisk(s.ConfigFlag)
}

func (s Source) configIsFile() bool {
	return slices.Contains([]string{".json", ".yaml", ".yml"}, strings.ToLower(filepath.Ext(s.ConfigFlag)))
}

// templatePath is where the template is, if not simply in the ConfigMap.
func (s Source) templatePath() string {
	if s.TemplateFile == "" && s.MountPath != "" {
		return filepath.Join(s.MountPath, KeyTemplate)
	}
	return s.TemplateFile
}

func (s Source) onDisk(path string) bool {
	_, mounted := s.mountedKey(path)
	return path != "" && !mounted
}

// readsDisk reports whether anything can change without the ConfigMap changing.
func (s Source) readsDisk() bool {
	return s.configIsFile() && s.onDisk(s.ConfigFlag) || s.onDisk(s.templatePath())
}

// files gathers the configuration as it is now. cm may be nil.
func (s Source) files(cm *corev1.ConfigMap) Files {
	files := FilesOf(cm)
	switch {
	case s.configIsFile():
		files.Config = s.read(cm, s.ConfigFlag)
	case s.ConfigFlag != "":
		files.Config = File{Name: "--config", Data: s.ConfigFlag}
	}
	if path := s.templatePath(); s.TemplateFile != "" || path != "" && s.exists(cm, path) {
		files.Template = s.read(cm, path)
	}
	return files
}

// read takes a mounted key from cm itself: the kubelet updates mounts up to a minute late, which would mix two versions.
func (s Source) read(cm *corev1.ConfigMap, path string) File {
	key, mounted := s.mountedKey(path)
	if !mounted {
		return ReadFile(path)
	}
	if file := keyOf(cm, key); file.Name != "" {
		return file
	}
	return File{Name: key, Failure: "missing from the ConfigMap, but the controller is told to read " + path}
}

func (s Source) exists(cm *corev1.ConfigMap, path string) bool {
	if key, mounted := s.mountedKey(path); mounted {
		return keyOf(cm, key).Name != ""
	}
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
