package wire

import (
	"archive/tar"
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

// exportPrefix begins the comment that describes an export's claim. Its number changes only if an older reader would be misled.
const (
	exportPrefix  = "local-path-provisioner export "
	exportVersion = "1"
)

// ChangedComment is the comment of an export's last entry if files changed while they were read, which is not known when its header is written.
// That entry is the volume's own directory once more.
const ChangedComment = "local-path-provisioner copy " + string(Changed)

// ExportHeader is what an export says of itself. It is the comment of a global header, which tar passes over in silence,
// so the archive unpacks to the volume's files and nothing else.
type ExportHeader struct {
	Claim     Metadata  `json:"volume"`
	UsedBytes int64     `json:"usedBytes"`
	Exported  time.Time `json:"exported"`
	// UsedWith names the claims of the same namespace that a workload used together with this one.
	UsedWith []string `json:"usedWith,omitempty"`
	// MarksHoles says that every file with a hole is a sparse entry. An earlier release wrote one with very many holes as a plain file.
	MarksHoles bool `json:"marksHoles,omitempty"`
}

// Tar returns the archive's first header.
func (e ExportHeader) Tar() *tar.Header {
	e.Claim.Version = MetadataVersion
	text, _ := json.Marshal(e)
	return &tar.Header{Typeflag: tar.TypeXGlobalHeader, Name: "pax_global_header", PAXRecords: map[string]string{
		"comment": exportPrefix + exportVersion + " " + string(text),
	}}
}

// ExportHeaderOf reads an archive's first header. It reports false for a tar that is no export.
func ExportHeaderOf(h *tar.Header) (e ExportHeader, ok bool, err error) {
	rest, ok := strings.CutPrefix(h.PAXRecords["comment"], exportPrefix)
	if !ok {
		return e, false, nil
	}
	version, text, _ := strings.Cut(rest, " ")
	if version != exportVersion {
		return e, true, fmt.Errorf("it is an export of version %.20q, and this release knows version %s", version, exportVersion)
	}
	if err := json.Unmarshal([]byte(text), &e); err != nil {
		return e, true, fmt.Errorf("the description of its claim is damaged: %w", err)
	}
	return e, true, nil
}
