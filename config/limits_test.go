package config

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

// numbered repeats a format, giving it each number from 1 to n and the number before that.
func numbered(format string, n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, i+1, i)
	}
	return text.String()
}

func TestOversizedFilesAreRefused(t *testing.T) {
	long := "a: &a " + strings.Repeat("x", 100<<10) + "\n"
	for name, c := range map[string]struct{ text, want string }{
		"aliases of a long text":    {long + "b: [" + strings.Repeat("*a,", 100) + "]", "2 MiB"},
		"aliases as keys":           {long + "b: [" + strings.Repeat("{*a : 1},", 100) + "]", "2 MiB"},
		"aliases in documents":      {strings.Repeat(long+"b: ["+strings.Repeat("*a,", 10)+"]\n---\n", 5), "2 MiB"},
		"nested aliases":            {"a0: &a0 x\n" + numbered("a%[1]d: &a%[1]d [*a%[2]d, *a%[2]d]\n", 40), "100000"},
		"merge keys":                {"a0: &a0 {}\n" + numbered("a%[1]d: &a%[1]d {<<: [*a%[2]d, *a%[2]d]}\n", 40), "100000"},
		"an alias in itself":        {"a: &a [*a]", "100 levels"},
		"tag prefixes":              {"%TAG ! long\u0085--- [!a b]", "%TAG"},
		"many documents":            {strings.Repeat("---\n", 20000), "5000 YAML documents"},
		"deep YAML":                 {"a: " + strings.Repeat("[", 200) + strings.Repeat("]", 200), "100 levels"},
		"deep JSON":                 {strings.Repeat(`{"a":`, 200) + "1" + strings.Repeat("}", 200), "100 levels"},
		"many YAML values":          {"a:\n" + strings.Repeat("-\n", 200000), "75000"},
		"many comments":             {"a: b\n" + strings.Repeat("#\n", 200000), "75000"},
		"aliases that grow as JSON": {"a: &a " + strings.Repeat("<", 200000) + "\nb: *a", "2 MiB"},
		"many JSON values":          {`{"a": [` + strings.Repeat("1,", 200000) + "1]}", "100000"},
	} {
		t.Run(name, func(t *testing.T) {
			for _, files := range []Files{withConfig(c.text), withTemplate(c.text)} {
				if _, err := files.Build(true); err == nil || !strings.Contains(err.Error(), c.want) {
					t.Errorf("got %.200v, want %s", err, c.want)
				}
			}
		})
	}
}

func TestOversizedTemplatesAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		strings.Repeat("{},", 20000):                                       "10000 keys and values",
		`{resources: {limits: {cpu: "1e-99999"}}}`:                         "too long for a quantity",
		`{resources: {limits: {cpu: "` + strings.Repeat("1", 999) + `"}}}`: "too long for a quantity",
	} {
		_, err := withTemplate("spec: {containers: [" + text + "]}").Build(true)
		wantProblems(t, err, want)
	}
}

func TestLongReportsAreCutShort(t *testing.T) {
	_, err := withConfig("nodePathMap: [" + numbered("{a%[1]d: b},", 1000) + "]").Build(false)
	problems, _ := errors.AsType[Problems](err)
	if len(problems) != 202 || problems[100] != "and more problems" || problems[201] != "warning: and more warnings" {
		t.Errorf("got %d lines", len(problems))
	}
	if _, err = withConfig(strings.Repeat("a: b\n", 1000)).Build(false); err == nil || len(err.Error()) > 1000 {
		t.Errorf("repeated keys give %.1100v", err)
	}
}

func TestLargeConfigWithAnchorsIsAccepted(t *testing.T) {
	v := mustBuild(t, withConfig("nodePathMap:\n- &first {node: a, paths: &disks [/a, /b, /c, /d]}\n"+
		numbered("- {node: node-%[1]d, paths: *disks}\n", 5000)+"- {<<: {paths: *disks}, node: z}\n"))
	for _, node := range []string{"node-5000", "z"} {
		wantLines(t, v.Config.common().PathsFor(node, nil), "/a", "/b", "/c", "/d")
	}
}
