//go:build linux

package standby

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"local-path-provisioner/internal/node/transfer"
)

// A journal's files are named <sync>.<number> for its passes, and <sync>.<groupFile> if the sync has other members.
// A sync is committed once a member's metadata file has its ID.
const groupFile = "group"

// groupRecord lets a member follow another that has committed the sync.
type groupRecord struct {
	Instant time.Time `json:"instant"`
	// Bases are those of the other members, by the node's own paths, without this member's.
	Bases []string `json:"bases,omitempty"`
}

// journal is one member's part of a sync that has not been committed. A nil one has no files.
type journal struct {
	*locked
	id    string
	files []string
	// growth is the most that applying the files can add to the standby.
	growth int64
}

func (l *locked) newJournal(id string) *journal { return &journal{locked: l, id: id} }

// Add implements transfer.Journal.
func (j *journal) Add(afresh bool, write func(io.Writer) (int64, error)) error {
	if afresh {
		if err := j.discard(); err != nil {
			return err
		}
	}
	return j.write(fmt.Sprintf("%04d", len(j.files)), func(file *os.File) error {
		growth, err := write(j.space.Limit(file))
		j.growth += growth
		return err
	})
}

func (j *journal) write(part string, fill func(*os.File) error) error {
	name := j.id + "." + part
	file, err := j.folder.Create(name)
	if err != nil {
		return err
	}
	j.files = append(j.files, name)
	if err = fill(file); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

func (j *journal) discard() error {
	if len(j.files) == 0 {
		return nil
	}
	files := j.files
	j.files, j.growth = nil, 0
	return j.folder.Remove(files...)
}

// mayBeCommitted leaves the files to settle.
func (j *journal) mayBeCommitted() {
	if j != nil {
		j.files = nil
	}
}

func (j *journal) close() {
	if j != nil {
		_ = j.discard() // The next settle takes what stays.
	}
}

// prepareAll returns once every journal could be applied after a power cut, within its disk and its standby's limit.
// bytes has what each member will take.
func prepareAll(members []*member, bytes []int64, instant time.Time) error {
	if len(bytes) != len(members) {
		return fmt.Errorf("the source has sent the sizes of %d of %d volumes", len(bytes), len(members))
	}
	growth := map[string]int64{}
	for i, m := range members {
		if m.journal == nil {
			continue
		}
		growth[m.Base] += m.journal.growth
		if err := m.space.Check(growth[m.Base]); err != nil {
			return explainFull(m.Path, err)
		}
		if err := transfer.CheckReplay(m.dir, m.journal.growth, bytes[i]); err != nil {
			return explainFull(m.Path, err)
		}
		if err := m.prepare(members, instant); err != nil {
			return explainFull(m.Path, err)
		}
	}
	return nil
}

func (m *member) prepare(members []*member, instant time.Time) error {
	if len(members) == 1 {
		return m.folder.Sync()
	}
	record := groupRecord{Instant: instant.UTC()}
	for _, other := range members {
		if other.Base != m.Base && !slices.Contains(record.Bases, other.Base) {
			record.Bases = append(record.Bases, other.Base)
		}
	}
	if err := m.journal.write(groupFile, func(file *os.File) error { return json.NewEncoder(file).Encode(record) }); err != nil {
		return err
	}
	return m.folder.Sync()
}
