package config

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// Setting is one thing that is in force, in words for people.
type Setting struct {
	Name, Value string
}

// Settings lists what is in force.
func (v *Version) Settings() []Setting {
	settings := v.Config.common().settings("every class")
	for _, class := range v.Config.classes() {
		// The name is repeated for each entry, so it is cut to the longest that a class can have, with its quotes.
		name := fmt.Sprintf("class %.255s", strconv.Quote(class))
		settings = append(settings, v.Config.StorageClassConfigs[class].settings(name)...)
	}
	image := "--helper-image, else the controller's own"
	if named := v.Template.Spec.Containers[0].Image; named != "" {
		image = fmt.Sprintf("%q", named)
	}
	return append(settings,
		Setting{"script timeout", v.Config.Timeout().String()},
		Setting{KeySetup, describeScript(v.Config.SetupCommand, v.DefaultSetup())},
		Setting{KeyTeardown, describeScript(v.Config.TeardownCommand, v.DefaultTeardown())},
		Setting{"helper name", v.Template.Name},
		Setting{"helper image", image},
	)
}

func (s Storage) settings(class string) []Setting {
	if s.SharedFileSystemPath != "" {
		return []Setting{{class + ", shared by all nodes", fmt.Sprintf("%q", s.SharedFileSystemPath)}}
	}
	var settings []Setting
	for _, entry := range s.NodePathMap {
		paths := strings.TrimSuffix(strings.TrimPrefix(fmt.Sprintf("%q", entry.Paths), "["), "]")
		settings = append(settings, Setting{class + ", " + entry.nodes(), cmp.Or(paths, "no volumes")})
	}
	return settings
}

func describeScript(command string, isDefault bool) string {
	switch {
	case command != "":
		return fmt.Sprintf("command %q", command)
	case isDefault:
		return "default script"
	}
	return "custom script"
}

// changesSince says what differs from an earlier version, one line for each change.
func (v *Version) changesSince(old *Version) []string {
	changes := changedSettings(old.Settings(), v.Settings())
	if len(changes) == 0 && !slices.Equal(old.Settings(), v.Settings()) {
		changes = append(changes, "the order of nodePathMap changed")
	}
	if !reflect.DeepEqual(old.Template, v.Template) {
		changes = append(changes, KeyTemplate+" changed")
	}
	if old.Setup != v.Setup {
		changes = append(changes, KeySetup+" script changed")
	}
	if old.Teardown != v.Teardown {
		changes = append(changes, KeyTeardown+" script changed")
	}
	return changes
}

func changedSettings(old, next []Setting) []string {
	was := map[string]string{}
	for _, s := range old {
		was[s.Name] = s.Value
	}
	var changes []string
	for _, s := range next {
		if was[s.Name] != s.Value {
			changes = append(changes, fmt.Sprintf("%s: now %s, was %s", s.Name, s.Value, cmp.Or(was[s.Name], "not set")))
		}
		delete(was, s.Name)
	}
	for _, s := range old {
		if _, removed := was[s.Name]; removed {
			changes = append(changes, fmt.Sprintf("%s: removed, was %s", s.Name, s.Value))
		}
	}
	return changes
}
