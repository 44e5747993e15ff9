//go:build failover

package failover

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/test/kit"
)

const script = "test/failover/testdata/database.sh"

// database is a StatefulSet that runs the script.
type database struct {
	*kit.Env
	engine, program string
	// claims has that of the data, and then that of the WAL if there is one.
	claims []string

	// writers are the names of its starts, the present one last. cgroups are that one's.
	writers []string
	cgroups kit.Cgroups
}

func newDatabases(e *kit.Env) []*database {
	return []*database{
		{Env: e, engine: "postgres", program: e.Installed("postgresql"), claims: []string{"pg-data", "pg-wal"}},
		{Env: e, engine: "sqlite", program: e.Installed("sqlite3"), claims: []string{"sqlite-data"}},
	}
}

func (d *database) logs() string { return path.Join(d.Shared, d.engine) }

func (d *database) variables(data, wal, scratch string) []string {
	return []string{"ENGINE=" + d.engine, "PROGRAM=" + d.program, "DATA=" + data, "WAL=" + wal, "SCRATCH=" + scratch}
}

// create puts it on the first of the nodes, and keeps it from any but these.
func (d *database) create(nodes ...string) {
	d.T.Helper()
	d.Must(os.MkdirAll(kit.SharedPath(d.logs()), 0o755))
	d.Must(os.Chown(kit.SharedPath(d.logs()), kit.Nobody, kit.Nobody))
	for _, claim := range d.claims {
		// A busy machine would otherwise call off some pauses.
		d.CreateClaim(claim, kit.On(nodes[0]), kit.Sized("64Mi"), kit.Annotated(wire.AnnMaxPause, "30s"))
	}
	pod := d.NewPod(d.engine, d.claims[0], d.Read(script), d.Borrow(d.program), kit.ScheduledAmong(nodes...), kit.MountHost(d.logs(), "/out", corev1.HostPathDirectory))
	for _, claim := range d.claims[1:] {
		kit.Mount(claim, "/wal")(pod)
	}
	container := &pod.Spec.Containers[0]
	container.Env = []corev1.EnvVar{{Name: "NODE", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "spec.nodeName"}}}}
	for _, variable := range append(d.variables("/data", "/wal", "/tmp"), "OUT=/out") {
		name, value, _ := strings.Cut(variable, "=")
		container.Env = append(container.Env, corev1.EnvVar{Name: name, Value: value})
	}
	d.Apply(d.NewStatefulSet(map[string]string{"app": d.engine}, pod))
}

func (d *database) pod() string    { return d.engine + "-0" }
func (d *database) writer() string { return d.writers[len(d.writers)-1] }

func (d *database) logOf(writer string) logged {
	d.T.Helper()
	text, err := os.ReadFile(kit.SharedPath(path.Join(d.logs(), writer)))
	d.Must(err)
	return parseLog(string(text))
}

// unknownStarts returns those that awaitStart has not seen.
func (d *database) unknownStarts() (writers []string) {
	d.T.Helper()
	entries, err := os.ReadDir(kit.SharedPath(d.logs()))
	d.Must(err)
	for _, entry := range entries {
		if !slices.Contains(d.writers, entry.Name()) {
			writers = append(writers, entry.Name())
		}
	}
	return writers
}

// awaitStart returns what the next start has found, once it commits. That must be on the node.
func (d *database) awaitStart(node string) (start logged) {
	d.T.Helper()
	d.Await(d.engine+" to start", func() error { return kit.Expect(len(d.unknownStarts()) > 0, "it has not") })
	starts := d.unknownStarts()
	if len(starts) > 1 || !strings.HasPrefix(starts[0], node+"-") {
		d.T.Fatalf("%s was to start once, on %s, and has started as %q", d.engine, node, starts)
	}
	d.writers = append(d.writers, starts[0])
	d.Await(d.engine+" to commit", func() error {
		start = d.logOf(d.writer())
		return kit.Expect(start.failed || len(start.acks) > 0, "it has checked its data: %t", start.checked)
	})
	if start.failed {
		d.T.Fatalf("%s has failed on %s: %s", d.engine, node, d.ReadFile(node, path.Join(d.logs(), d.writer())))
	}
	pod, err := d.Client.CoreV1().Pods(d.Namespace).Get(d.Ctx, d.pod(), metav1.GetOptions{})
	d.Must(err)
	d.cgroups = d.CgroupsOf(pod)
	return start
}

// awaitRecovery returns the rows that the next start has found, which must be a prefix of the commits so far.
func (d *database) awaitRecovery(node string) (rows int) {
	d.T.Helper()
	old := d.writer()
	start := d.awaitStart(node)
	if err := checkPrefix(start, old, d.logOf(old)); err != nil {
		d.T.Fatalf("%s on %s: %v", d.engine, node, err)
	}
	return start.rows()
}

// awaitLosslessRecovery is awaitRecovery where no loss has been announced.
func (d *database) awaitLosslessRecovery(node string) {
	d.T.Helper()
	old := d.writer()
	if rows, acknowledged := d.awaitRecovery(node), d.logOf(old).acknowledged(); rows < acknowledged {
		d.T.Fatalf("%s on %s has %d of %d acknowledged commits, and no event has told of a loss", d.engine, node, rows, acknowledged)
	}
}

// wantRunning ends the test unless the present start is the latest, and still commits.
func (d *database) wantRunning() {
	d.T.Helper()
	before := d.logOf(d.writer()).acknowledged()
	d.Await(d.engine+" to go on", func() error {
		now := d.logOf(d.writer())
		if starts := d.unknownStarts(); len(starts) > 0 || now.failed {
			d.T.Fatalf("%s was to go on as %s; that has failed: %t; other starts: %q", d.engine, d.writer(), now.failed, starts)
		}
		return kit.Expect(now.acknowledged() > before, "it stands at row %d", before)
	})
}

// recoverCopy runs the database on a copy of some directories, one for each claim, and returns what it finds.
func (d *database) recoverCopy(dirs []string) (logged, string) {
	d.T.Helper()
	// Nobody could not enter the test's own temporary folder.
	scratch, err := os.MkdirTemp("", "failover-")
	d.Must(err)
	defer os.RemoveAll(scratch)
	d.Must(os.Chown(scratch, kit.Nobody, kit.Nobody))
	copies := []string{filepath.Join(scratch, "data"), filepath.Join(scratch, "wal")}
	for i, dir := range dirs {
		d.Run("cp", "--archive", dir, copies[i])
	}
	if len(dirs) > 1 {
		d.Run("ln", "-sfn", copies[1]+"/log", copies[0]+"/pg/pg_wal")
	}
	// The server keeps its output open, so a pipe would never end if it were left running.
	output, err := os.Create(filepath.Join(scratch, "output"))
	d.Must(err)
	defer output.Close()
	command := d.Command("sh", "-ec", d.Read(script))
	command.Dir, command.Stdout, command.Stderr = scratch, output, output
	command.Env = append(d.variables(copies[0], copies[1], scratch), "PATH="+os.Getenv("PATH"), "HOME="+scratch, "SETTINGS=-c fsync=off")
	command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: kit.Nobody, Gid: kit.Nobody}}
	failure := command.Run()
	text, err := os.ReadFile(output.Name())
	d.Must(err)
	return parseLog(string(text)), fmt.Sprintf("%s(%v)", text, failure)
}
