//go:build linux

package transfer

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

const (
	commentRecord = "comment"
	extrasPrefix  = "local-path-provisioner file "
	// maxPreallocated keeps a file's records within the 1 MiB that Go's reader accepts.
	maxPreallocated = 20_000
)

// extras is what an export keeps of a file beyond what a tar can say. It goes in the entry's comment,
// since GNU tar complains of each record that it does not know.
type extras struct {
	// Flags has the letters of chattr.
	Flags string `json:"flags,omitempty"`
	// Preallocated has an offset and a length for each extent.
	Preallocated [][2]int64 `json:"preallocated,omitempty"`
}

func newExtras(flags inodeFlags, preallocated []extent) (x extras) {
	for _, k := range knownFlags {
		if flags&k.flag != 0 {
			x.Flags += string(k.letter)
		}
	}
	for _, e := range preallocated {
		x.Preallocated = append(x.Preallocated, [2]int64{e.offset, e.length})
	}
	return x
}

func (x extras) addTo(h *tar.Header) {
	if x.Flags != "" || len(x.Preallocated) > 0 {
		text, _ := json.Marshal(x)
		h.PAXRecords[commentRecord] = extrasPrefix + string(text)
	}
}

func extrasOf(h *tar.Header) (x extras, err error) {
	text, ok := strings.CutPrefix(h.PAXRecords[commentRecord], extrasPrefix)
	if !ok {
		return x, nil
	}
	if err := json.Unmarshal([]byte(text), &x); err != nil {
		return x, fmt.Errorf("its comment is damaged: %w", err)
	}
	for _, e := range x.Preallocated {
		if e[0] < 0 || e[1] <= 0 {
			return x, errors.New("its comment has preallocated space that no file can have")
		}
	}
	return x, nil
}

func (x extras) flags() (flags inodeFlags) {
	for _, k := range knownFlags {
		if strings.IndexByte(x.Flags, k.letter) >= 0 {
			flags |= k.flag
		}
	}
	return flags
}

func (x extras) preallocated() (extents []extent) {
	for _, e := range x.Preallocated {
		extents = append(extents, extent{e[0], e[1]})
	}
	return extents
}
