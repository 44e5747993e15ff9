//go:build linux

package transfer

import (
	"os"
	"testing"

	tt "local-path-provisioner/internal/node/fstree/treetest"
)

func TestOnlyAFixedZFSIsTrustedWithHoles(t *testing.T) {
	for version, want := range map[string]holeTrust{
		"": holesDoubted, "0.8.3-1ubuntu12\n": holesDoubted, "2.0.15-1": holesDoubted, "2.1.13-1": holesDoubted, "2.1.99-1": holesDoubted,
		"2.2.0-rc3": holesDoubted, "2.2.1-1": holesDoubted, "2.1.14-1\n": holesTrusted, "2.2.2-0ubuntu9": holesTrusted, "2.3.0-1": holesTrusted,
	} {
		if got := zfsHoleTrust(version); got != want {
			t.Errorf("%q: got %d, want %d", version, got, want)
		}
	}
}

func TestDataInADoubtedHoleIsFound(t *testing.T) {
	data, path := make([]byte, 8*blockBytes), t.TempDir()+"/file"
	data[2*blockBytes+5] = 1
	tt.Must(t, os.WriteFile(path, data, 0o600))
	file, err := os.Open(path)
	tt.Must(t, err)
	defer file.Close()
	var zerosRead int64
	c := content{File: file, size: 8 * blockBytes, onHoleRead: func(bytes int64) { zerosRead += bytes }}
	// The filesystem is taken to have said that only the last block has data.
	for offset, want := range map[int64]int64{100: 2 * blockBytes, 3 * blockBytes: 7 * blockBytes} {
		zerosRead = 0
		start, end, err := c.dataInHole(offset, 7*blockBytes, 8*blockBytes)
		if err != nil || start != want || end != want+blockBytes || zerosRead != want-offset {
			t.Errorf("from %d: data from %d to %d, after %d zeros: %v", offset, start, end, zerosRead, err)
		}
	}
}
