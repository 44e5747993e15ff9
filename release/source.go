package main

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
)

// source says what a release is made from, and where it goes.
type source struct {
	version, registry string
	// charts is what the chart goes below, or empty for the usual place.
	charts string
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

func (s *source) validate() (err error) {
	s.url = strings.TrimSuffix(s.url, "/")
	if !releaseVersion.MatchString(s.version) {
		return fmt.Errorf("VERSION is %q; give one such as v0.1.0 or v0.1.0-rc.1", s.version)
	}
	if s.registry, err = parsePlace("REGISTRY", s.registry); err != nil {
		return err
	}
	if s.charts != "" {
		s.charts, err = parsePlace("CHARTS", s.charts)
	}
	return err
}

// dockerHub is the name under which Docker, Helm and cosign all find both Docker Hub and the login for it.
const dockerHub = "docker.io"

var dockerHubHosts = []string{dockerHub, "index.docker.io", "registry-1.docker.io", "registry.hub.docker.com"}

// parsePlace checks the host and path below which a repository goes, and returns them in their usual form.
func parsePlace(variable, value string) (string, error) {
	if strings.Contains(value, "://") {
		return "", fmt.Errorf("%s is %q; leave out the scheme", variable, value)
	}
	place := strings.TrimSuffix(value, "/")
	if host, account, _ := strings.Cut(place, "/"); slices.Contains(dockerHubHosts, host) {
		if account == "" || strings.Contains(account, "/") {
			return "", fmt.Errorf("%s is %q; on Docker Hub give an account and nothing below it, such as docker.io/team", variable, value)
		}
		place = dockerHub + "/" + account
	}
	if _, err := name.NewRepository(place+"/"+product, name.StrictValidation); err != nil {
		return "", fmt.Errorf("%s is %q; give a host and a path in lower case, such as registry.example.com/team: %w", variable, value, err)
	}
	return place, nil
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

// chart returns the chart's name in its registry. Docker Hub has no repositories below an account's own, so there the chart
// shares the image's. Their tags differ, since only the image's begins with a v.
func (s source) chart() string {
	place := s.registry + "/charts"
	if s.charts != "" {
		place = s.charts
	} else if strings.HasPrefix(s.registry, dockerHub+"/") {
		place = s.registry
	}
	return place + "/" + product + ":" + s.chartVersion()
}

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
