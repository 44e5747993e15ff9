package node

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"local-path-provisioner/internal/api/wire"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

func run(args ...string) (string, error) {
	var out bytes.Buffer
	cmd := &cobra.Command{}
	cmd.AddCommand(Command())
	cmd.SetArgs(append([]string{"volume"}, args...))
	cmd.SetOut(&out)
	cmd.SilenceErrors = true
	err := cmd.Execute()
	return out.String(), err
}

func runStep(t *testing.T, verb wire.Verb, request wire.Request, flags ...string) (string, error) {
	t.Helper()
	data, err := json.Marshal(request)
	tt.Must(t, err)
	file := t.TempDir() + "/request"
	tt.Must(t, os.WriteFile(file, data, 0o600))
	return run(append([]string{string(verb), "--request", file, "--message-file", file + ".message"}, flags...)...)
}

func TestCreateAndDeleteReadTheVariablesOfScripts(t *testing.T) {
	base := t.TempDir()
	t.Setenv(wire.EnvBase, base)
	t.Setenv(wire.EnvDir, base+"/ns/v")
	t.Setenv(wire.EnvUser, "")
	t.Setenv(wire.EnvPerm, " 1770\n")
	t.Setenv(wire.EnvSubpaths, "a/b\r\n\nc d\n")
	_, err := run("create")
	tt.Must(t, err)
	tt.Want(t, base, "ns/v/a/b/", "ns/v/c d/")
	tt.WantMode(t, base+"/ns/v/c d", 0o1770)
	_, err = run("delete")
	tt.Must(t, err)
	tt.Want(t, base)
}

func TestWithoutABaseTheParentIsTheBaseAndStays(t *testing.T) {
	root := t.TempDir()
	for _, c := range [][2]string{{"create", "ns/v/"}, {"delete", "ns/"}} {
		_, err := run(c[0], "-p", root+"/ns/v/", "-s", "1024", "-m", "Filesystem", "-a", c[0])
		tt.Must(t, err)
		tt.Want(t, root, c[1])
	}
}

func TestABadVariableIsNamedAndNothingIsMade(t *testing.T) {
	for _, c := range [][3]string{
		{wire.EnvUser, "postgres", "VOL_USER"},
		{wire.EnvGroup, "-1", "VOL_GROUP"},
		{wire.EnvPerm, "999", "VOL_PERM"},
		{wire.EnvSubpaths, "a\n../b", "../b"},
		{wire.EnvMode, "Block", "use Filesystem"},
		{wire.EnvBase, "/elsewhere", "not below"},
	} {
		t.Run(c[0], func(t *testing.T) {
			base := t.TempDir()
			t.Setenv(c[0], c[1])
			_, err := run("create", "-p", base+"/v")
			tt.WantError(t, err, c[2])
			tt.Want(t, base)
		})
	}
}

func TestMistakenCallsFailAndRemoveNothing(t *testing.T) {
	base := tt.New(t, "v/data", "link -> v")
	for want, args := range map[string][]string{
		"swapped":           {"delete", "-p", base + "/v", "-a", "create"},
		"set VOL_DIR":       {"delete"},
		"not followed":      {"delete", "-p", base + "/link"},
		"unknown command":   {"a-newer-step"},
		"reserved":          {"create", "-p", base + "/.archive/v"},
		"no such file or d": {"remove", "--request", base + "/missing"},
	} {
		_, err := run(args...)
		tt.WantError(t, err, want)
	}
	tt.Want(t, base, "v/data", "link -> v")
}

func TestStepsThatMakeVolumesStayOutOfTheArchive(t *testing.T) {
	base := tt.New(t, ".archive/v/data", "new/")
	for _, verb := range []wire.Verb{wire.Prepare, wire.Limit, wire.Subpaths, wire.Copy, wire.Rollback} {
		_, err := runStep(t, verb, wire.Request{Base: base, Path: base + "/.archive/v", OwnCopy: true})
		tt.WantError(t, err, "reserved")
	}
	for _, source := range []string{".archive/v", "../x", ""} {
		_, err := runStep(t, wire.Copy, wire.Request{Base: base, Path: base + "/new", Source: source}, "--source-root", base)
		tt.WantError(t, err, source)
	}
	tt.Want(t, base, ".archive/v/data", "new/")
}

func TestStepsOfAVolumesLife(t *testing.T) {
	base := tt.New(t, "source/data", "ns/v/")
	live := wire.Request{Base: base, Path: base + "/ns/v", Source: "source", Subpaths: []string{"sub"}, Target: base + "/.archive/v"}
	archived := wire.Request{Base: base, Path: live.Target, Limited: true}
	ownCopy, missingOK := live, live
	ownCopy.OwnCopy, missingOK.MissingOK = true, true
	for _, c := range []struct {
		verb    wire.Verb
		request wire.Request
		prints  string
		leaves  []string
	}{
		{wire.Subpaths, live, "", []string{"ns/v/sub/"}},
		{wire.Copy, live, wire.ProgressPrefix + "copied ", []string{"ns/v/data", "ns/v/sub/"}},
		{wire.Rollback, live, "kept ", []string{"ns/v/data", "ns/v/sub/"}},
		{wire.Move, live, "", []string{".archive/v/data", ".archive/v/sub/"}},
		{wire.Check, archived, "", []string{".archive/v/data", ".archive/v/sub/"}},
		{wire.Remove, archived, "", nil},
		{wire.Remove, archived, "", nil},
		{wire.Move, missingOK, "", nil},
		{wire.Prepare, live, "", []string{"ns/"}},
		{wire.Rollback, live, "", nil},
	} {
		out, err := runStep(t, c.verb, c.request, "--source-root", base)
		if err != nil || !strings.HasPrefix(out, c.prints) {
			t.Fatalf("%s printed %q: %v", c.verb, out, err)
		}
		tt.Want(t, base, append(c.leaves, "source/data")...)
	}
	_, err := runStep(t, wire.Move, live)
	tt.WantError(t, err, "does not exist")

	tt.Add(t, base, "ns/v/half-copied")
	_, err = runStep(t, wire.Rollback, ownCopy)
	tt.Must(t, err)
	tt.Want(t, base, "source/data")
}

func TestCopyOfAMissingSourceFailsAndKeepsTheTarget(t *testing.T) {
	base := tt.New(t, "v/earlier")
	_, err := runStep(t, wire.Copy, wire.Request{Base: base, Path: base + "/v", Source: "gone"}, "--source-root", base)
	tt.WantError(t, err, "source", "gone")
	tt.Want(t, base, "v/earlier")
}

func TestARefusedLimitLeavesNothingOnDisk(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		base := t.TempDir()
		tt.Disk(t, base, "1m")
		tt.Add(t, base, "prepared/")
		_, err := runStep(t, wire.Limit, wire.Request{Base: base, Path: base + "/prepared/v", Bytes: 1 << 20})
		tt.WantError(t, err, "use XFS, ext4 or btrfs")
		tt.Want(t, base)
	})
}

func TestSurveyAndScanPrintOneReportLine(t *testing.T) {
	host := tt.New(t, "base/v/data", "base/stray\nname/")
	request := wire.Request{Bases: []wire.Base{{Path: "/base", Volumes: []wire.Volume{{Dir: "v"}}}}}
	for _, verb := range []wire.Verb{wire.Survey, wire.Scan} {
		out, err := runStep(t, verb, request, "--host-root", host)
		tt.Must(t, err)
		var report wire.Report
		tt.Must(t, json.Unmarshal([]byte(strings.TrimPrefix(out, wire.ReportPrefix)), &report))
		if got := report.Bases[0]; strings.Count(out, "\n") != 1 || len(got.Used)+len(got.Found) != 1 {
			t.Errorf("%s printed %q", verb, out)
		}
	}
}
