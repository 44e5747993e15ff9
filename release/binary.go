package main

import (
	"bytes"
	"debug/buildinfo"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// binary is the product, built for one platform.
type binary struct {
	platform
	content []byte
	info    *buildinfo.BuildInfo
	// licenses holds our licence, and those of everything that is linked in.
	licenses []file
}

func compile(p platform, version string) (binary, error) {
	say("building %s", p)
	work, err := os.MkdirTemp("", "release")
	if err != nil {
		return binary{}, err
	}
	defer os.RemoveAll(work)
	b, name := binary{platform: p}, filepath.Join(work, product)
	if _, err := output(p.variables(), "go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w -X main.version="+version, "-o", name, "."); err != nil {
		return b, err
	}
	if b.content, err = os.ReadFile(name); err != nil {
		return b, err
	}
	if b.info, err = buildinfo.Read(bytes.NewReader(b.content)); err != nil {
		return b, err
	}
	b.licenses, err = licensesOf(b.info)
	return b, err
}

var licenseName = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice)`)

func licensesOf(info *buildinfo.BuildInfo) ([]file, error) {
	ours, err := os.ReadFile("LICENSE")
	if err != nil {
		return nil, err
	}
	root, err := output(nil, "go", "env", "GOROOT")
	if err != nil {
		return nil, err
	}
	args := []string{"list", "-m", "-f", "{{.Path}} {{.Dir}}"}
	for _, module := range info.Deps {
		args = append(args, module.Path)
	}
	modules, err := output(nil, "go", args...)
	if err != nil {
		return nil, err
	}
	var theirs bytes.Buffer
	for line := range strings.SplitSeq("Go "+root+"\n"+modules, "\n") {
		module, folder, _ := strings.Cut(line, " ")
		if err := appendLicenses(&theirs, module, folder); err != nil {
			return nil, err
		}
	}
	return []file{text("LICENSE", ours), text("THIRD-PARTY-LICENSES", theirs.Bytes())}, nil
}

func appendLicenses(all *bytes.Buffer, module, folder string) error {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	before := all.Len()
	for _, entry := range entries {
		if entry.IsDir() || !licenseName.MatchString(entry.Name()) {
			continue
		}
		license, err := os.ReadFile(filepath.Join(folder, entry.Name()))
		if err != nil {
			return err
		}
		fmt.Fprintf(all, "==== %s: %s\n\n%s\n", module, entry.Name(), license)
	}
	if all.Len() == before {
		return fmt.Errorf("%s has no licence file in %s", module, folder)
	}
	return nil
}
