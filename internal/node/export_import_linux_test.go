package node

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"testing"

	"local-path-provisioner/internal/api/wire"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

// beyondBuffers is more than a connection holds, so that whoever sends it cannot end before the reader goes on.
const beyondBuffers = 32 << 20

// startStream runs the step Export or Import, and connects to it as an admin's command does.
func startStream(t *testing.T, verb wire.Verb, request wire.Request, stream wire.Stream) (conn net.Conn, ended <-chan error) {
	t.Helper()
	secret, key := wire.NewSecret()
	stream.Key, request.Stream = key, &stream
	helper := startEnd(t, verb, request, "")
	conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", helper.first.Port))
	tt.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	tt.Must(t, errors.Join(conn.(*net.TCPConn).SetReadBuffer(256<<10), secret.Open(conn)))
	return conn, helper.ended
}

// exported is what an admin's command has of an export, and how the helper ended.
type exported struct {
	tar             []byte
	consistency     wire.Consistency
	read, helperErr error
}

// exportVolume exports the volume v of a base, and calls begun once the first byte has come.
func exportVolume(t *testing.T, base string, stream wire.Stream, begun func()) (e exported) {
	t.Helper()
	request := volumeAt(base, "v", "pv")
	request.Proof = &wire.Proof{PV: "pv", HasMetadata: true}
	conn, ended := startStream(t, wire.Export, request, stream)
	var archive bytes.Buffer
	in := wire.NewStreamReader(conn)
	_, err := io.CopyN(&archive, in, 1)
	tt.Must(t, err)
	begun()
	_, e.read = io.Copy(&archive, in)
	e.tar, e.consistency, e.helperErr = archive.Bytes(), in.Trailer.Consistency, <-ended
	return e
}

// baseToExport returns a base whose volume v has the files "bulk" and "data".
func baseToExport(t *testing.T, bulk int) string {
	t.Helper()
	base := t.TempDir()
	copyAt(t, base, "v", wire.Standing{})
	writeRandom(t, base+"/v/bulk", bulk)
	return base
}

func tarOfVolume(t *testing.T) []byte {
	t.Helper()
	e := exportVolume(t, baseToExport(t, bulkBytes), wire.Stream{}, func() {})
	tt.Must(t, errors.Join(e.read, e.helperErr))
	return e.tar
}

// prepareImport runs the steps that come before the step Import, for the volume v of a base.
func prepareImport(t *testing.T, base string) wire.Request {
	t.Helper()
	request := volumeAt(base, "v", "pv")
	request.RequireEmpty, request.Metadata.UnfinishedCopy, request.Bytes = true, true, 1<<30
	do(t, request, wire.Prepare, wire.Create)
	return request
}

// importWhole sends a whole stream, and returns how the helper ended. One that refuses may hang up first.
func importWhole(t *testing.T, request wire.Request, stream wire.Stream, archive []byte) error {
	t.Helper()
	conn, ended := startStream(t, wire.Import, request, stream)
	out := wire.NewStreamWriter(conn)
	if _, err := out.Write(archive); err == nil {
		_ = out.Finish(wire.Progress{})
	}
	return <-ended
}

func TestAnExportDescribesItsClaimAndComesBackEqual(t *testing.T) {
	from, to := baseToExport(t, bulkBytes), t.TempDir()
	e := exportVolume(t, from, wire.Stream{RequireConsistent: true, UsedWith: []string{"wal"}}, func() {})
	tt.Must(t, errors.Join(e.read, e.helperErr))
	first, err := tar.NewReader(bytes.NewReader(e.tar)).Next()
	tt.Must(t, err)
	header, _, err := wire.ExportHeaderOf(first)
	tt.Must(t, err)
	if e.consistency != wire.Unchanged || header.Claim.Claim.Name != "db" || header.UsedBytes < bulkBytes || len(header.UsedWith) != 1 {
		t.Errorf("the export is %q, with the header %+v", e.consistency, header)
	}

	tt.Must(t, importWhole(t, prepareImport(t, to), wire.Stream{UsedBytes: header.UsedBytes}, e.tar))
	tt.Want(t, to, "v/bulk", "v/data", fileOf("v", "pv"))
	wantSameFile(t, to+"/v/bulk", from+"/v/bulk")
	if m := fileAt(t, to, "v"); m.CopyRole() != wire.Current || m.Copy == wire.Changed {
		t.Errorf("the imported volume's file has %+v", m)
	}
}

// changeWhatHasBeenRead takes the export's first file. A change to one that is read a second later would leave the copy of one instant.
func changeWhatHasBeenRead(dir string) error {
	file, err := os.OpenFile(dir+"/bulk", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString("changed")
	return errors.Join(err, file.Close())
}

func TestAnExportThatChangedWhileItWasReadSaysSoAlsoToItsImport(t *testing.T) {
	from, to := baseToExport(t, beyondBuffers), t.TempDir()
	e := exportVolume(t, from, wire.Stream{}, func() { tt.Must(t, changeWhatHasBeenRead(from+"/v")) })
	tt.Must(t, errors.Join(e.read, e.helperErr))
	tt.Must(t, importWhole(t, prepareImport(t, to), wire.Stream{}, e.tar))
	if m := fileAt(t, to, "v"); e.consistency != wire.Changed || m.Copy != wire.Changed {
		t.Errorf("the export is %q, and the imported volume's file has %+v", e.consistency, m)
	}
}

func TestAnExportThatIsNoBackupNeverEndsProperly(t *testing.T) {
	for name, c := range map[string]struct {
		stream    wire.Stream
		meanwhile func(dir string) error
	}{
		"changed, and required to be consistent": {wire.Stream{RequireConsistent: true}, changeWhatHasBeenRead},
		"removed":                                {wire.Stream{}, os.RemoveAll},
		"replaced":                               {wire.Stream{}, func(dir string) error { return errors.Join(os.Rename(dir, dir+".old"), os.Mkdir(dir, 0o777)) }},
	} {
		t.Run(name, func(t *testing.T) {
			base := baseToExport(t, beyondBuffers)
			e := exportVolume(t, base, c.stream, func() { tt.Must(t, c.meanwhile(base+"/v")) })
			if e.helperErr == nil || !errors.Is(e.read, wire.ErrCutShort) {
				t.Errorf("the helper gives %v, and the command reads %v", e.helperErr, e.read)
			}
		})
	}
}

func TestAnImportIsUnfinishedUntilItsStreamEndsAndLeavesNothingIfThatIsCut(t *testing.T) {
	archive := tarOfVolume(t)
	for name, sent := range map[string][]byte{
		"before its first byte": nil,
		"midway":                archive[:midway],
		// The padding pushes the whole archive out of the writer's buffer.
		"after the archive's end": append(archive, make([]byte, 1<<20)...),
	} {
		t.Run(name, func(t *testing.T) {
			base := t.TempDir()
			conn, ended := startStream(t, wire.Import, prepareImport(t, base), wire.Stream{})
			_, err := wire.NewStreamWriter(conn).Write(sent)
			tt.Must(t, err)
			if m := fileAt(t, base, "v"); !m.Partial() {
				t.Errorf("during the import, the file has %+v", m)
			}
			tt.Must(t, conn.Close())
			if err := <-ended; !errors.Is(err, wire.ErrCutShort) {
				t.Errorf("the helper gives %v", err)
			}
			tt.Want(t, base)
		})
	}
}

func TestAnImportOfATruncatedFileLeavesNothing(t *testing.T) {
	base := t.TempDir()
	if err := importWhole(t, prepareImport(t, base), wire.Stream{}, tarOfVolume(t)[:midway]); err == nil {
		t.Error("the import has succeeded")
	}
	tt.Want(t, base)
}

func TestAnImportStartsOverOnWhatAKilledHelperLeft(t *testing.T) {
	base := t.TempDir()
	prepareImport(t, base)
	tt.Add(t, base, "v/half")
	tt.Must(t, importWhole(t, prepareImport(t, base), wire.Stream{}, tarOfVolume(t)))
	tt.Want(t, base+"/v", "bulk", "data")
}

func TestAnImportTakesOnlyTheSpaceThatItMay(t *testing.T) {
	archive := tarOfVolume(t)
	for name, c := range map[string]struct {
		stream           wire.Stream
		limited, refused bool
		leaves           []string
	}{
		"more than its size": {refused: true},
		// A later step clears the limit, and needs the directory for that.
		"more than its limit":    {limited: true, refused: true, leaves: []string{"v/", fileOf("v", "pv")}},
		"more than the disk has": {stream: wire.Stream{AnySize: true, UsedBytes: 1 << 60}, refused: true},
		"any size":               {stream: wire.Stream{AnySize: true}, leaves: []string{"v/bulk", "v/data", fileOf("v", "pv")}},
	} {
		t.Run(name, func(t *testing.T) {
			base := t.TempDir()
			request := prepareImport(t, base)
			request.Bytes, request.Limited = midway, c.limited
			if err := importWhole(t, request, c.stream, archive); (err != nil) != c.refused {
				t.Errorf("the helper gives %v", err)
			}
			tt.Want(t, base, c.leaves...)
		})
	}
}

// A restore of etcd brings back the helper pod of an import, but not the command that fed it.
func TestAnImportThatRunsAgainLeavesItsFinishedVolumeAlone(t *testing.T) {
	base := t.TempDir()
	tt.Must(t, importWhole(t, prepareImport(t, base), wire.Stream{}, tarOfVolume(t)))
	tt.Add(t, base, "v/newest")

	// Without a stream the step fails at once, as it otherwise does when nobody has connected in time.
	if err := try(t, wire.Import, prepareImport(t, base)); err == nil {
		t.Error("the import has succeeded")
	}
	tt.Want(t, base, "v/bulk", "v/data", "v/newest", fileOf("v", "pv"))
}
