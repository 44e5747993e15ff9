//go:build linux

package quota

import (
	"fmt"
	"strconv"
	"strings"
)

const (
	projectKind = "project"
	qgroupKind  = "qgroup"
)

// ID names a limit on its filesystem. The zero ID is none.
type ID struct {
	kind   string
	number uint64
}

// ParseID reads what String wrote.
func ParseID(text string) (ID, error) {
	kind, digits, _ := strings.Cut(text, "-")
	number, err := strconv.ParseUint(digits, 10, 48)
	ours := kind == projectKind && isOurProject(number) || kind == qgroupKind && number >= firstSubvolume
	if err != nil || !ours {
		return ID{}, fmt.Errorf("%.40q is not the ID of a size limit that this provisioner set", text)
	}
	return ID{kind: kind, number: number}, nil
}

func (id ID) String() string {
	if id == (ID{}) {
		return ""
	}
	return id.kind + "-" + strconv.FormatUint(id.number, 10)
}
