package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
)

// control is what Debian's package of a static program says of itself.
type control struct {
	architecture, version string
	// sourceVersion and glibcVersion are those of the source packages that it was built from.
	sourceVersion, glibcVersion string
}

// readControl reads a package that release/debian has unpacked.
func readControl(root string) (control, error) {
	name := filepath.Join(root, "DEBIAN", "control")
	content, err := os.ReadFile(name)
	if err != nil {
		return control{}, err
	}
	find := func(line string) string {
		if match := regexp.MustCompile(`(?m)^` + line).FindSubmatch(content); match != nil {
			return string(match[1])
		}
		return ""
	}
	c := control{
		architecture:  find(`Architecture: (\S+)`),
		version:       find(`Version: (\S+)`),
		sourceVersion: find(`Source: \S+ \((\S+)\)`),
		glibcVersion:  find(`(?:Static-)?Built-Using:.*\bglibc \(= (\S+)\)`),
	}
	// Only a rebuild has another version than its source.
	if c.sourceVersion == "" {
		c.sourceVersion = c.version
	}
	if c.architecture == "" || c.version == "" || c.glibcVersion == "" {
		return control{}, fmt.Errorf("%s does not give the package's architecture, its version and that of its glibc, which the image's notice needs", name)
	}
	return c, nil
}
