package compat

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func TestReleasedChartValuesKeepADefault(t *testing.T) {
	Check(t, "chart-values", valuePaths("", readChartFile(t, "values.yaml")))
}

// The schema also has the values without a default, such as a class's parameters.
func TestReleasedChartValuesStayInTheSchema(t *testing.T) {
	schema := readChartFile(t, "values.schema.json")
	Check(t, "chart-schema", schemaPaths("", schema, child(schema, "definitions")))
}

func TestReleasedAlertsKeepTheirNames(t *testing.T) {
	var names []string
	groups, _ := readChartFile(t, "files/alerts.yaml")["groups"].([]any)
	for _, group := range groups {
		for _, rule := range group.(map[string]any)["rules"].([]any) {
			name, _ := rule.(map[string]any)["alert"].(string)
			names = append(names, name)
		}
	}
	Check(t, "alerts", names)
}

func readChartFile(t *testing.T, name string) map[string]any {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(root, "deploy", "chart", "local-path-provisioner", name))
	if err != nil {
		t.Fatal(err)
	}
	var content map[string]any
	if err := yaml.Unmarshal(text, &content); err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return content
}

// child returns the object under a key, or nil.
func child(object map[string]any, key string) map[string]any {
	value, _ := object[key].(map[string]any)
	return value
}

func valuePaths(prefix string, values map[string]any) []string {
	var paths []string
	for key := range values {
		paths = append(append(paths, prefix+key), valuePaths(prefix+key+".", child(values, key))...)
	}
	return paths
}

// schemaPaths writes * for any element of a list or key of a map.
func schemaPaths(prefix string, schema, definitions map[string]any) []string {
	if reference, ok := schema["$ref"].(string); ok {
		schema = child(definitions, strings.TrimPrefix(reference, "#/definitions/"))
	}
	var paths []string
	properties := child(schema, "properties")
	for key := range properties {
		paths = append(append(paths, prefix+key), schemaPaths(prefix+key+".", child(properties, key), definitions)...)
	}
	for _, key := range []string{"items", "additionalProperties"} {
		if element := child(schema, key); element != nil {
			paths = append(paths, schemaPaths(prefix+"*.", element, definitions)...)
		}
	}
	return paths
}
