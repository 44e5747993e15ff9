package main

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

// The shell in the image is Debian 13's busybox-static. Debian drops a version from its mirrors once it has a successor,
// and a build then takes that one. To pin it, put its version here, and below the sums that the build prints.
const pinnedBusybox = "1:1.37.0-6+b9"

// busyboxes has, by GOARCH, Debian's name for the architecture and the SHA-256 of the pinned program.
var busyboxes = map[string]struct{ debian, sum string }{
	"amd64":   {"amd64", "7ae95c260622412ceba6eb9f45d68f616cdc091a1d71d6c0a08b5875bb2c31dd"},
	"arm64":   {"arm64", "7d93682be37cf6ed46699f6fff546b80bf133cf8ec342c2d04bc23387f78bc34"},
	"arm":     {"armhf", "0a58280553462be5d8064f510a8abceef2610fb549d82f52027bcfc9cbdf9d1d"},
	"ppc64le": {"ppc64el", "e68a4b11b067cfa3048070d063ce61e68e0f6bf7c39e7e02db9b4d6aa4b8affc"},
	"riscv64": {"riscv64", "659d3048d0849dcd03308ece5214c896f657dde1c76ab7a30e9727e3ed8d309b"},
	"s390x":   {"s390x", "c8bd5e687c5f97191829e7eeab1dd10a6575ea18299a9f61ee1fc63930001b57"},
}

const busyboxNotice = `/bin/busybox is the unchanged program from Debian 13's package busybox-static %s.
It is under the GNU General Public License, version 2, and is linked statically with the GNU C Library, which is
under the GNU Lesser General Public License, version 2.1. Both licences are in this folder.

Its complete source is in Debian's source packages busybox %s and glibc %s.
`

//go:embed licenses
var gnuLicenses embed.FS

// busybox is Debian's package for one architecture, unpacked.
type busybox struct {
	root string
	control
}

func (b busybox) program() string { return filepath.Join(b.root, "usr/bin/busybox") }

// fetchBusybox takes the pinned package or, once Debian has replaced that, its successor. apt checks Debian's signature for both.
func fetchBusybox(arch string) (busybox, error) {
	pin := busyboxes[arch]
	root, err := output(nil, "release/debian", "--or-newest", pin.debian, "busybox-static="+pinnedBusybox)
	if err != nil {
		return busybox{}, err
	}
	b := busybox{root: root}
	if b.control, err = readControl(root); err != nil {
		return busybox{}, err
	}
	content, err := os.ReadFile(b.program())
	if err != nil {
		return busybox{}, err
	}
	sum := fmt.Sprintf("%x", sha256.Sum256(content))
	if b.version != pinnedBusybox {
		say("Debian has replaced busybox-static %s, so the image for %s gets %s, with the SHA-256 %s; pin that in release/busybox.go", pinnedBusybox, arch, b.version, sum)
	} else if sum != pin.sum {
		return busybox{}, fmt.Errorf("%s has the SHA-256 %s, and release/busybox.go pins %s", b.program(), sum, pin.sum)
	}
	return b, nil
}

// shells has a busybox for each GOARCH of an image, and for this machine's.
type shells map[string]busybox

func fetchShells(platforms ...platform) (shells, error) {
	fetched := shells{}
	for _, p := range append([]platform{{"linux", runtime.GOARCH}}, platforms...) {
		if _, ok := fetched[p.arch]; ok {
			continue
		}
		b, err := fetchBusybox(p.arch)
		if err != nil {
			return nil, err
		}
		fetched[p.arch] = b
	}
	return fetched, nil
}

// rootOf returns the root filesystem of a released image, without the product.
func (s shells) rootOf(p platform) ([]file, error) {
	b := s[p.arch]
	// All of them are built with one configuration, so the one that runs here can list the applets.
	files, err := shell(b.program(), s[runtime.GOARCH].program())
	if err != nil {
		return nil, err
	}
	copyright, err := os.ReadFile(filepath.Join(b.root, "usr/share/doc/busybox-static/copyright"))
	if err != nil {
		return nil, err
	}
	notices := []file{text("NOTICE", fmt.Appendf(nil, busyboxNotice, b.version, b.sourceVersion, b.glibcVersion)), text("copyright", copyright)}
	for _, name := range []string{"GPL-2", "LGPL-2.1"} {
		license, err := gnuLicenses.ReadFile("licenses/" + name)
		if err != nil {
			return nil, err
		}
		notices = append(notices, text(name, license))
	}
	return append(files, below("usr/share/doc/busybox", notices)...), nil
}

// shell lays out a root filesystem around a static busybox, with a link for each applet that lister has.
func shell(static, lister string) ([]file, error) {
	content, err := os.ReadFile(static)
	if err != nil {
		return nil, err
	}
	applets, err := output(nil, lister, "--list")
	if err != nil {
		return nil, err
	}
	files := []file{
		program("bin/busybox", content), directory("tmp", 0o1777),
		text("etc/passwd", []byte("root:x:0:0:root:/:/bin/sh\n")), text("etc/group", []byte("root:x:0:\n")),
	}
	for applet := range strings.FieldsSeq(applets) {
		if applet != "busybox" {
			files = append(files, symlink("bin/"+applet, "busybox"))
		}
	}
	return files, nil
}
