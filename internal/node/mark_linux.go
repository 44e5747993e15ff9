package node

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/volumedir"
)

// mark succeeds on a disk that takes no mark. The pod is then still a record, and its setup says best what is wrong with the disk.
func (s step) mark() error {
	file := path.Join(path.Dir(s.requestFile), wire.MarkingFile)
	content, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	var marking wire.Marking
	if err := json.Unmarshal(content, &marking); err != nil {
		return fmt.Errorf("read %s: %w", file, err)
	}
	var failures error
	for _, id := range marking.Remove {
		failures = errors.Join(failures, volumedir.UnmarkUnfinished(wire.Unfinished{Base: marking.Write.Base, ID: id}))
	}
	failures = errors.Join(failures, volumedir.MarkUnfinished(marking.Write))
	if failures != nil {
		_, err = fmt.Fprintln(s.out, failures)
	}
	return err
}
