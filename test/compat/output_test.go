package compat

import (
	"go/ast"
	"go/types"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestReleasedJSONOutputKeepsItsKeys(t *testing.T) { checkObjects(t, "json-keys") }

func TestStoredJSONKeepsItsKeys(t *testing.T) { checkObjects(t, "stored-keys") }

// checkObjects takes each line of a list for one JSON object. Some struct or map of the product must still have all of its keys.
func checkObjects(t *testing.T, list string) {
	t.Helper()
	objects := product(t).objects()
	for _, line := range Released(t, list) {
		name, keys, _ := strings.Cut(line, ":")
		released := strings.Fields(keys)
		i := closest(released, objects)
		for _, key := range missing(released, objects[i]) {
			t.Errorf("%s: %q of %s was released and is gone; the closest object has %q", list, key, name, objects[i])
		}
		// One object cannot stand for two lines.
		objects = slices.Delete(objects, i, i+1)
	}
}

// objects returns the JSON keys of each struct type and of each literal of a map.
func (s *source) objects() [][]string {
	var objects [][]string
	for _, p := range s.packages {
		p.inspect(func(node ast.Node) {
			switch node := node.(type) {
			case *ast.StructType:
				objects = append(objects, jsonKeys(s.info.TypeOf(node)))
			case *ast.CompositeLit:
				if _, isMap := node.Type.(*ast.MapType); isMap {
					objects = append(objects, s.labels(node))
				}
			}
		})
	}
	return objects
}

// jsonKeys returns the keys that a struct's tags name, with those of the structs that it embeds.
func jsonKeys(t types.Type) []string {
	if t == nil {
		return nil
	}
	structure, ok := t.Underlying().(*types.Struct)
	if !ok {
		return nil
	}
	var keys []string
	for i := range structure.NumFields() {
		key, _, _ := strings.Cut(reflect.StructTag(structure.Tag(i)).Get("json"), ",")
		switch field := structure.Field(i); {
		case key != "" && field.Exported():
			keys = append(keys, key)
		case field.Embedded():
			keys = append(keys, jsonKeys(field.Type())...)
		}
	}
	return keys
}
