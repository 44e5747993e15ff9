package main

import (
	"runtime"
	"slices"
	"strings"
	"testing"
)

// fakeMirror has release/debian find one version of busybox-static, whose control file has these further lines.
func fakeMirror(t *testing.T, version, lines string) {
	t.Helper()
	t.Chdir("..")
	t.Setenv("TOOLS_CACHE", t.TempDir())
	t.Setenv("DEBIAN_MIRROR", "file:"+t.TempDir())
	t.Setenv("CONTROL", "Package: busybox-static\nVersion: "+version+"\nArchitecture: amd64\n"+lines)
	fakePrograms(t, map[string]string{
		"apt-cache": `echo "$CONTROL"`,
		"apt-get": `case "$*" in
			*" update "*) [ -z "${MIRROR_DOWN:-}" ] ;;
			*" download busybox-static=` + version + `") touch busybox-static.deb ;;
			*) exit 100 ;;
			esac`,
		"dpkg-deb": `mkdir "$3"; cd "$3"; mkdir -p DEBIAN usr/bin usr/share/doc/busybox-static
			echo "$CONTROL" >DEBIAN/control; echo GPL >usr/share/doc/busybox-static/copyright
			printf '#!/bin/sh\necho sh\n' >usr/bin/busybox; chmod +x usr/bin/busybox`,
	})
}

const builtUsing = "Built-Using: gcc-14 (= 14.2.0-19), glibc (= 2.41-99)"

func TestReplacedBusyboxIsTakenAndRecorded(t *testing.T) {
	for _, c := range []struct{ version, lines, source string }{
		{"1:1.99.0-1+b2", "Source: busybox (1:1.99.0-1)\n" + builtUsing, "1:1.99.0-1"},
		{"1:1.99.0-1+deb13u1", "Source: busybox\n" + builtUsing, "1:1.99.0-1+deb13u1"},
	} {
		t.Run(c.version, func(t *testing.T) {
			fakeMirror(t, c.version, c.lines)
			fetched, err := fetchShells()
			must(t, err)
			files, err := fetched.rootOf(platform{"linux", runtime.GOARCH})
			must(t, err)
			notice := files[slices.IndexFunc(files, func(f file) bool { return f.name == "usr/share/doc/busybox/NOTICE" })]
			wantTexts(t, notice, "busybox-static "+c.version+".", "busybox "+c.source+" and glibc 2.41-99.")
			bill, err := sbom(example, nil, fetched)
			must(t, err)
			wantTexts(t, bill, `"version": "`+c.version+`"`, `"version": "2.41-99"`)
		})
	}
}

func wantTexts(t *testing.T, f file, texts ...string) {
	t.Helper()
	for _, want := range texts {
		if !strings.Contains(string(f.content), want) {
			t.Errorf("%s lacks %q:\n%s", f.name, want, f.content)
		}
	}
}

func TestDoubtfulBusyboxIsRefused(t *testing.T) {
	for name, c := range map[string]struct{ version, lines, mirrorDown, problem string }{
		"the pinned version with other bytes": {pinnedBusybox, builtUsing, "", "release/busybox.go pins"},
		"no version of glibc":                 {"1:1.99.0-1", "", "", "glibc"},
		"a mirror that is down":               {"1:1.99.0-1", builtUsing, "yes", "cannot read the package lists"},
	} {
		t.Run(name, func(t *testing.T) {
			fakeMirror(t, c.version, c.lines)
			t.Setenv("MIRROR_DOWN", c.mirrorDown)
			if _, err := fetchShells(); err == nil || !strings.Contains(err.Error(), c.problem) {
				t.Errorf("got %v, want %q", err, c.problem)
			}
		})
	}
}
