//go:build linux

package standby

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
)

// A journal's files are named <sync>.<number> for its passes, and <sync>.<othersFile> for the list of the group's other members.
// A sync is committed once a member's metadata file has its ID.
const othersFile = "with"

// other is another member of a sync, by its node's own paths.
type other struct {
	Base string `json:"base"`
	Path string `json:"path"`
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

// prepareAll returns once every journal could be applied after a power cut, and its disk has the space for that.
func prepareAll(members []*member) error {
	growth := map[string]int64{}
	for _, m := range members {
		if m.journal == nil {
			continue
		}
		growth[m.Base] += m.journal.growth
		err := m.space.Check(growth[m.Base])
		if err == nil {
			err = m.journal.prepare(othersThan(m, members))
		}
		if err != nil {
			return explainFull(m, err)
		}
	}
	return nil
}

func othersThan(own *member, members []*member) (others []other) {
	for _, m := range members {
		if m != own {
			others = append(others, other{Base: m.Base, Path: m.Path})
		}
	}
	return others
}

func (j *journal) prepare(others []other) error {
	if len(others) > 0 {
		if err := j.write(othersFile, func(file *os.File) error { return json.NewEncoder(file).Encode(others) }); err != nil {
			return err
		}
	}
	return j.folder.Sync()
}
