package config

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// The ConfigMap's keys.
const (
	KeyConfig   = "config.json"
	KeyTemplate = "helperPod.yaml"
	KeySetup    = "setup"
	KeyTeardown = "teardown"
)

// maxScriptsSize leaves space for the rest of a helper pod's annotations, which may be 256 KiB in all.
const maxScriptsSize = 200 << 10

// Version is a config, a template and two scripts that are in force together. It must not be changed.
type Version struct {
	Config Config
	// Template has a name, and a first container with a name. That container's image may be empty.
	Template        *corev1.Pod
	Setup, Teardown string
	Warnings        []string

	files Files
}

// DefaultSetup reports whether volumes are set up by the script that we ship.
func (v *Version) DefaultSetup() bool {
	return v.Config.SetupCommand == "" && strings.TrimSpace(v.Setup) == strings.TrimSpace(defaultSetup)
}

// DefaultTeardown reports whether volumes are removed by the script that we ship.
func (v *Version) DefaultTeardown() bool {
	return v.Config.TeardownCommand == "" && strings.TrimSpace(v.Teardown) == strings.TrimSpace(defaultTeardown)
}

// Files is what a Version is made from. A default stands in for each absent one.
type Files struct {
	Config, Template, Setup, Teardown File
}

// FilesOf returns the files that a ConfigMap holds. cm may be nil.
func FilesOf(cm *corev1.ConfigMap) Files {
	return Files{
		Config:   knownKey(cm, KeyConfig),
		Template: knownKey(cm, KeyTemplate),
		Setup:    knownKey(cm, KeySetup),
		Teardown: knownKey(cm, KeyTeardown),
	}
}

// knownKey is keyOf, except that a key such as config.yaml or Setup.sh is not silently passed over for the default.
func knownKey(cm *corev1.ConfigMap, key string) File {
	file := keyOf(cm, key)
	if file.Name != "" || cm == nil {
		return file
	}
	stem, _, _ := strings.Cut(key, ".")
	for _, other := range slices.Sorted(maps.Keys(cm.Data)) {
		otherStem, _, _ := strings.Cut(other, ".")
		if _, near := Nearest(otherStem, []string{stem}); near {
			return File{Name: key, Failure: "missing, but the ConfigMap has a key " + other + ": rename it"}
		}
	}
	return file
}

func keyOf(cm *corev1.ConfigMap, key string) File {
	if cm == nil {
		return File{}
	}
	if data, ok := cm.Data[key]; ok {
		return File{Name: key, Data: data}
	}
	// kubectl create configmap puts a file that is not UTF-8 here.
	if data, ok := cm.BinaryData[key]; ok {
		return File{Name: key, Data: string(data)}
	}
	return File{}
}

// Build checks the files and makes a Version of them. Its error is Problems, followed by the warnings,
// as a misspelt key is often the cause.
func (f Files) Build(allowUnsafeTemplate bool) (*Version, error) {
	var found findings
	config, template := f.Config.orDefault(KeyConfig, defaultConfig), f.Template.orDefault(KeyTemplate, defaultTemplate)
	v := &Version{
		Config:   parseConfig(found.in(config.Name), config),
		Template: parseTemplate(found.in(template.Name), template, allowUnsafeTemplate),
		files:    f,
	}
	v.Setup = parseScript(found.in(KeySetup), f.Setup.orDefault(KeySetup, defaultSetup), v.Config.SetupCommand)
	v.Teardown = parseScript(found.in(KeyTeardown), f.Teardown.orDefault(KeyTeardown, defaultTeardown), v.Config.TeardownCommand)
	if size := len(v.Setup) + len(v.Teardown); size > maxScriptsSize {
		found.in(KeySetup+" and "+KeyTeardown).problem("%d bytes together, and a helper pod can carry %d: move the bulk into the helper image",
			size, maxScriptsSize)
	}
	if len(found.problems) > 0 {
		for _, warning := range found.warnings {
			found.problems = append(found.problems, "warning: "+warning)
		}
		return nil, found.problems
	}
	v.Warnings = found.warnings
	return v, nil
}

func parseScript(at place, f File, command string) string {
	script, err := f.text()
	if err != nil {
		at.problem("%v", err)
	} else if command == "" && strings.TrimSpace(script) == "" {
		at.warn("is empty, so it does nothing and succeeds; remove the key to get the default script")
	}
	return script
}
