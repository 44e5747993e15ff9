package main

import (
	"bytes"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	cdx "github.com/CycloneDX/cyclonedx-go"
)

// sbom lists what the binaries say that they were built from, and what the image adds.
func sbom(s source, binaries []binary, shells shells) (file, error) {
	components := map[string]cdx.Component{}
	add := func(kind cdx.ComponentType, namespace, name, version, qualifiers string) {
		purl := "pkg:" + namespace + "/" + name + "@" + url.QueryEscape(version) + qualifiers
		components[purl] = cdx.Component{BOMRef: purl, PackageURL: purl, Type: kind, Name: name, Version: version}
	}
	for _, b := range shells {
		add(cdx.ComponentTypeApplication, "deb/debian", "busybox-static", b.version, "?arch="+b.architecture+"&distro=debian-13")
		add(cdx.ComponentTypeLibrary, "deb/debian", "glibc", b.glibcVersion, "?arch=source&distro=debian-13")
	}
	for _, b := range binaries {
		add(cdx.ComponentTypeLibrary, "golang", "stdlib", strings.TrimPrefix(b.info.GoVersion, "go"), "")
		for _, module := range b.info.Deps {
			add(cdx.ComponentTypeLibrary, "golang", module.Path, module.Version, "")
		}
	}
	bom := cdx.NewBOM()
	bom.Metadata = &cdx.Metadata{
		Timestamp: s.date.Format(time.RFC3339),
		Component: &cdx.Component{BOMRef: product, Type: cdx.ComponentTypeApplication, Name: product, Version: s.version},
	}
	bom.Components = new(slices.SortedFunc(maps.Values(components), func(a, b cdx.Component) int { return strings.Compare(a.BOMRef, b.BOMRef) }))
	var encoded bytes.Buffer
	err := cdx.NewBOMEncoder(&encoded, cdx.BOMFileFormatJSON).SetPretty(true).EncodeVersion(bom, cdx.SpecVersion1_5)
	return text("sbom.cdx.json", encoded.Bytes()), err
}
