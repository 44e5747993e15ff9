package tarfile

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// failureMark follows what a failed export has written to a pipe. GNU tar takes an archive that ends between two files for a whole one.
var failureMark = strings.Repeat("This export failed.\n", 1<<10)

// Output writes a tar, which looks whole only after Commit.
type Output struct {
	// mu keeps Abort apart from a write that is still going on.
	mu         sync.Mutex
	to         io.Writer
	compressor io.WriteCloser
	// file is nil for standard output. It gets the name final at Commit, unless it is a device or a named pipe.
	file  *os.File
	final string
}

// Create leaves a file of that name as it is until Commit.
func Create(name string, stdout io.Writer) (o *Output, err error) {
	o = &Output{to: stdout}
	if name == Pipe {
		if isTerminal(stdout) {
			return nil, errors.New("standard output is a terminal; pipe this command into another, or name a file")
		}
		return o, nil
	}
	if o.file, o.final, err = createFile(name); err != nil {
		return nil, err
	}
	o.to = o.file
	switch strings.ToLower(filepath.Ext(name)) {
	case ".zst", ".tzst":
		o.compressor, _ = zstd.NewWriter(o.file) // Only an option can fail.
	case ".gz", ".tgz":
		o.compressor = gzip.NewWriter(o.file)
	default:
		return o, nil
	}
	o.to = o.compressor
	return o, nil
}

func createFile(name string) (file *os.File, final string, err error) {
	if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
		file, err = os.OpenFile(name, os.O_WRONLY, 0)
		return file, "", err
	}
	if target, err := filepath.EvalSymlinks(name); err == nil {
		name = target
	}
	file, err = os.CreateTemp(filepath.Dir(name), ".export-*.partial")
	return file, name, err
}

func (o *Output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.to.Write(data)
}

// Commit puts the file on disk, and then in its place.
func (o *Output) Commit() (err error) {
	if o.compressor != nil {
		err = o.compressor.Close()
	}
	if o.final == "" {
		if o.file != nil {
			err = errors.Join(err, o.file.Close())
		}
		return err
	}
	err = errors.Join(err, o.file.Sync(), o.file.Close())
	if err == nil {
		err = os.Rename(o.file.Name(), o.final)
	}
	if err != nil {
		return errors.Join(err, os.Remove(o.file.Name()))
	}
	if folder, err := os.Open(filepath.Dir(o.final)); err == nil {
		_, _ = folder.Sync(), folder.Close() // Not every system can sync a folder.
	}
	return nil
}

// Abort removes the file or, in a pipe, spoils what was written.
func (o *Output) Abort() error {
	if o.final != "" {
		_ = o.file.Close()
		return os.Remove(o.file.Name())
	}
	// If a write hangs, nobody reads the pipe.
	if o.compressor == nil && o.mu.TryLock() {
		_, _ = io.WriteString(o.to, failureMark)
	}
	return nil
}
