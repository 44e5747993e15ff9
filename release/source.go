package main

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
)

// source says what a release is made from, and where it goes.
type source struct {
	version, registry string
	// url is the project's page on GitHub, or empty.
	url      string
	revision string
	date     time.Time
}

// A chart's version must be a semantic one, and a tag cannot hold the "+" of build metadata.
var releaseVersion = regexp.MustCompile(`^v(0|[1-9]\d*)\.(0|[1-9]\d*)\.(0|[1-9]\d*)(-[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?$`)

func (s *source) define(flags *flag.FlagSet) {
	flags.StringVar(&s.version, "version", "", "the release, such as v0.1.0")
	flags.StringVar(&s.registry, "registry", "", "where its image and chart go, such as registry.example.com/team")
}

func (s *source) validate() error {
	s.registry, s.url = strings.TrimSuffix(s.registry, "/"), strings.TrimSuffix(s.url, "/")
	if !releaseVersion.MatchString(s.version) {
		return fmt.Errorf("VERSION is %q; give one such as v0.1.0 or v0.1.0-rc.1", s.version)
	}
	if strings.Contains(s.registry, "://") {
		return fmt.Errorf("REGISTRY is %q; leave out the scheme", s.registry)
	}
	if _, err := name.NewTag(s.image(), name.StrictValidation); err != nil {
		return fmt.Errorf("REGISTRY is %q; give a host and a path in lower case, such as registry.example.com/team: %w", s.registry, err)
	}
	return nil
}

// readCommit takes the date from the commit, so that it is the same in every build.
func (s *source) readCommit() error {
	commit, err := output(nil, "git", "log", "-1", "--format=%H %ct")
	revision, seconds, _ := strings.Cut(commit, " ")
	if epoch := os.Getenv("SOURCE_DATE_EPOCH"); epoch != "" {
		seconds, err = epoch, nil
	}
	unix, parseErr := strconv.ParseInt(seconds, 10, 64)
	if err := errors.Join(err, parseErr); err != nil {
		return fmt.Errorf("a release needs a git checkout, or its date in SOURCE_DATE_EPOCH: %w", err)
	}
	s.revision, s.date = revision, time.Unix(unix, 0).UTC()
	return nil
}

func (s source) repository() string   { return s.registry + "/" + product }
func (s source) image() string        { return s.repository() + ":" + s.version }
func (s source) chartVersion() string { return strings.TrimPrefix(s.version, "v") }
func (s source) chartFile() string    { return product + "-" + s.chartVersion() + ".tgz" }

// path returns the place of one of the release's files.
func (s source) path(file string) string { return filepath.Join("dist", s.version, file) }

func (s source) labels() map[string]string {
	const prefix = "org.opencontainers.image."
	labels := map[string]string{
		prefix + "title": product, prefix + "description": description, prefix + "licenses": "Apache-2.0",
		prefix + "version": s.version, prefix + "revision": s.revision, prefix + "source": s.url,
		prefix + "created": s.date.Format(time.RFC3339),
	}
	maps.DeleteFunc(labels, func(_, value string) bool { return value == "" })
	return labels
}
