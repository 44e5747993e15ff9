package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"
)

// file is an entry of an archive. The content of a symlink is its target.
type file struct {
	name    string
	kind    byte
	mode    int64
	content []byte
}

func text(name string, content []byte) file    { return file{name, tar.TypeReg, 0o644, content} }
func program(name string, content []byte) file { return file{name, tar.TypeReg, 0o755, content} }
func symlink(name, target string) file         { return file{name, tar.TypeSymlink, 0o777, []byte(target)} }
func directory(name string, mode int64) file   { return file{name + "/", tar.TypeDir, mode, nil} }

// below returns the files, moved into a folder.
func below(folder string, files []file) []file {
	moved := slices.Clone(files)
	for i := range moved {
		moved[i].name = folder + "/" + moved[i].name
	}
	return moved
}

// readFolder returns the regular files below a folder. Of a mode it keeps only whether the file is a program, since the rest depends on the umask.
func readFolder(folder string) (files []file, err error) {
	err = fs.WalkDir(os.DirFS(folder), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		content, err := os.ReadFile(filepath.Join(folder, name))
		if info.Mode()&0o100 != 0 {
			files = append(files, program(name, content))
		} else {
			files = append(files, text(name, content))
		}
		return err
	})
	return files, err
}

// withParents adds the directories that lead to the files.
func withParents(files []file) []file {
	all := map[string]file{}
	for _, f := range files {
		for dir := path.Dir(path.Clean(f.name)); dir != "."; dir = path.Dir(dir) {
			all[dir+"/"] = directory(dir, 0o755)
		}
	}
	for _, f := range files {
		all[f.name] = f
	}
	return slices.Collect(maps.Values(all))
}

// tarGz returns the same bytes for the same files, in whatever order they come.
func tarGz(files []file, modified time.Time, level int) ([]byte, error) {
	var packed bytes.Buffer
	zipped, err := gzip.NewWriterLevel(&packed, level)
	if err != nil {
		return nil, err
	}
	archive := tar.NewWriter(zipped)
	for _, f := range slices.SortedFunc(slices.Values(files), func(a, b file) int { return bytes.Compare([]byte(a.name), []byte(b.name)) }) {
		header := &tar.Header{Name: f.name, Typeflag: f.kind, Mode: f.mode, ModTime: modified}
		if f.kind == tar.TypeSymlink {
			header.Linkname, f.content = string(f.content), nil
		}
		header.Size = int64(len(f.content))
		if err := archive.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(f.content); err != nil {
			return nil, err
		}
	}
	err = errors.Join(archive.Close(), zipped.Close())
	return packed.Bytes(), err
}
