package compat

import (
	"go/types"
	"reflect"
	"strings"
	"testing"

	"local-path-provisioner/config"
)

func TestReleasedConfigKeysRemain(t *testing.T) {
	Check(t, "config-keys", keyPaths("", reflect.TypeFor[config.Config]()))
}

// keyPaths returns the dotted path of each JSON key in a type. Lists and maps add nothing to a path.
func keyPaths(prefix string, t reflect.Type) []string {
	var paths []string
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return keyPaths(prefix, t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" {
				paths = append(append(paths, prefix+key), keyPaths(prefix+key+".", field.Type)...)
			} else if field.Anonymous {
				paths = append(paths, keyPaths(prefix, field.Type)...)
			}
		}
	default:
	}
	return paths
}

func TestPackageConfigKeepsItsExportedNames(t *testing.T) {
	scope := product(t).packages[module+"/config"].types.Scope()
	var names []string
	for _, name := range scope.Names() {
		names = append(names, name)
		if declared, ok := scope.Lookup(name).(*types.TypeName); ok {
			for _, member := range members(declared.Type()) {
				names = append(names, name+"."+member)
			}
		}
	}
	Check(t, "config-package", names)
}

// members returns the names of a type's methods and fields.
func members(t types.Type) []string {
	var names []string
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		names = append(names, method.Obj().Name())
	}
	if structure, ok := t.Underlying().(*types.Struct); ok {
		for field := range structure.Fields() {
			names = append(names, field.Name())
		}
	}
	return names
}
