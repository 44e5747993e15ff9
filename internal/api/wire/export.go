package wire

import (
	"archive/tar"
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

// exportPrefix begins the comment that describes an export's claim. Its number changes only if an older reader would be misled.
const (
	exportPrefix = "local-path-provisioner export "
	// An export of one claim has the first version. One of several has the second, so that no earlier release takes it for one volume.
	versionOfOne     = "1"
	versionOfSeveral = "2"
)

// ChangedComment is the comment of an export's last entry if files changed while they were read, which is not known when its header is written.
// That entry is the volume's own directory once more. In an export of several claims it ends a group, and speaks for all of that.
const ChangedComment = "local-path-provisioner copy " + string(Changed)

// ExportHeader is what an export says of itself. It is the comment of a global header, which tar passes over in silence,
// so the archive unpacks to the volume's files and nothing else.
//
// An export of several claims begins with a header that has only Groups. Each claim then has a header with a Folder, in the order of the groups.
type ExportHeader struct {
	Claim     Metadata  `json:"volume,omitzero"`
	UsedBytes int64     `json:"usedBytes"`
	Exported  time.Time `json:"exported"`
	// UsedWith names the claims of the same namespace that a workload used together with this one.
	UsedWith []string `json:"usedWith,omitempty"`
	// MarksHoles says that every file with a hole is a sparse entry. An earlier release wrote one with very many holes as a plain file.
	MarksHoles bool `json:"marksHoles,omitempty"`

	// Groups lists the claims that follow. Those of one group were read together.
	Groups [][]Metadata `json:"groups,omitempty"`
	// Folder holds the claim's files. The first of several claims in a group has the sum of their UsedBytes as GroupBytes.
	Folder     string `json:"folder,omitempty"`
	GroupBytes int64  `json:"groupBytes,omitempty"`
}

// Top is the first element of the names of the claim's files.
func (e ExportHeader) Top() string { return cmp.Or(e.Folder, ".") }

// Tar returns the archive's first header.
func (e ExportHeader) Tar() *tar.Header {
	version := versionOfOne
	if e.Folder != "" || len(e.Groups) > 0 {
		version = versionOfSeveral
	}
	if len(e.Groups) == 0 {
		e.Claim.Version = MetadataVersion
	}
	text, _ := json.Marshal(e)
	return &tar.Header{Typeflag: tar.TypeXGlobalHeader, Name: "pax_global_header", PAXRecords: map[string]string{
		"comment": exportPrefix + version + " " + string(text),
	}}
}

// ExportHeaderOf reads an archive's first header. It reports false for a tar that is no export.
func ExportHeaderOf(h *tar.Header) (e ExportHeader, ok bool, err error) {
	rest, ok := strings.CutPrefix(h.PAXRecords["comment"], exportPrefix)
	if !ok {
		return e, false, nil
	}
	version, text, _ := strings.Cut(rest, " ")
	if version != versionOfOne && version != versionOfSeveral {
		return e, true, fmt.Errorf("it is an export of version %.20q, and this release knows versions up to %s", version, versionOfSeveral)
	}
	if err := json.Unmarshal([]byte(text), &e); err != nil {
		return e, true, fmt.Errorf("the description of its claim is damaged: %w", err)
	}
	return e, true, nil
}
