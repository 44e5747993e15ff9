package compat

import "testing"

func TestReleasedStringsAreStillUsed(t *testing.T) {
	s := product(t)
	var texts []string
	for _, p := range s.packages {
		texts = append(texts, s.texts(p)...)
	}
	for _, list := range []string{"event-reasons", "labels-and-annotations", "script-variables", "configmap-keys", "values"} {
		Check(t, list, texts)
	}
}

// One package reads all the names of such a list. Another that mentions one of them does not keep it working.
func TestReleasedStringsAreStillReadTogether(t *testing.T) {
	s := product(t)
	var packages [][]string
	for _, p := range s.packages {
		packages = append(packages, s.texts(p))
	}
	for _, list := range []string{"class-parameters", "routes"} {
		Check(t, list, packages[closest(Released(t, list), packages)])
	}
}
