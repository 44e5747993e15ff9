package restic

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"local-path-provisioner/internal/admin/admintest"
)

// scripted has a shell script stand in for restic, with $DIR as a folder of its own. The end-to-end tests run the real one.
func scripted(t *testing.T, script string) (r *Repository, dir string) {
	t.Helper()
	dir = t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "restic"), []byte("#!/bin/sh\n"+script+"\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	t.Setenv("DIR", dir)
	r, err := Open(os.Environ())
	if err != nil {
		t.Fatal(err)
	}
	return r, dir
}

func writing(text string, outcome error) func(io.Writer) error {
	return func(to io.Writer) error {
		_, err := io.WriteString(to, text)
		return errors.Join(err, outcome)
	}
}

func TestAMissingProgramIsNamed(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	_, err := Open(nil)
	admintest.WantError(t, "open", err, "restic is not on PATH")
}

func TestExitCodesTellTheCause(t *testing.T) {
	for code, want := range map[string]error{"10": ErrNoRepository, "11": ErrLocked, "12": nil} {
		r, _ := scripted(t, `echo '{"message_type":"exit_error","message":"Fatal: the \"cause\""}' >&2; exit `+code)
		_, err := r.Snapshots(t.Context(), "tag")
		admintest.WantError(t, code, err, `Fatal: the "cause"`)
		for _, known := range []error{ErrNoRepository, ErrLocked} {
			if errors.Is(err, known) != errors.Is(want, known) {
				t.Errorf("exit %s gives %v", code, err)
			}
		}
	}
}

const storing = `size=$(wc -c); echo "{\"snapshot_id\":\"id\",\"total_bytes_processed\":$size}"`

func TestOnlyAWholeFileIsStored(t *testing.T) {
	// The shell reads by itself, so that it has no child to outlive it.
	r, dir := scripted(t, `while read -r line; do :; done; touch "$DIR/$1"`)
	_, err := r.Save(t.Context(), File{}, writing("half\n", errors.New("the node has died")))
	admintest.WantError(t, "a failed write", err, "the node has died")
	if _, err := os.Stat(filepath.Join(dir, "backup")); err == nil {
		t.Error("restic has seen the end of a failed file")
	}
	_, err = os.Stat(filepath.Join(dir, "unlock"))
	admintest.WantError(t, "the removal of the killed restic's lock", err, "")

	r, _ = scripted(t, storing)
	if summary, err := r.Save(t.Context(), File{}, writing("whole", nil)); err != nil || summary.ID != "id" || summary.Bytes != 5 {
		t.Errorf("got %+v, %v", summary, err)
	}

	r, _ = scripted(t, `cat >/dev/null; echo '{"snapshot_id":"id","total_bytes_processed":2}'`)
	_, err = r.Save(t.Context(), File{}, writing("whole", nil))
	admintest.WantError(t, "a short snapshot", err, "confirmed 2 of 5 bytes")
}

func TestResticsFailureOutranksTheBrokenPipe(t *testing.T) {
	r, _ := scripted(t, `echo "no space left on device" >&2; exit 1`)
	_, err := r.Save(t.Context(), File{}, writing(strings.Repeat("x", 4<<20), nil))
	admintest.WantError(t, "save", err, "restic backup failed (exit status 1): no space left on device")
}

func TestResticDiesWithACommandThatIsKilled(t *testing.T) {
	if os.Getenv("BE_KILLED") != "" {
		r, err := Open(os.Environ())
		admintest.WantError(t, "open", err, "")
		_, err = r.Save(t.Context(), File{}, func(to io.Writer) error {
			_, err := io.Copy(to, os.Stdin)
			return err
		})
		t.Fatalf("it was not killed: %v", err)
	}
	_, dir := scripted(t, `echo $$ >"$DIR/pid"; exec sleep 600`)
	command := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	command.Env = append(os.Environ(), "BE_KILLED=true")
	_, err := command.StdinPipe()
	if err := errors.Join(err, command.Start()); err != nil {
		t.Fatal(err)
	}
	await := func(what string, done func() bool) {
		err := wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return done(), nil })
		admintest.WantError(t, what, err, "")
	}
	var pid []byte
	await("restic's start", func() bool {
		pid, _ = os.ReadFile(filepath.Join(dir, "pid"))
		return len(pid) > 0
	})
	admintest.WantError(t, "the kill", errors.Join(command.Process.Kill(), command.Wait()), "killed")
	await("restic's end", func() bool {
		stat, err := os.ReadFile(filepath.Join("/proc", strings.TrimSpace(string(pid)), "stat"))
		return err != nil || strings.Contains(string(stat), ") Z ")
	})
}

func TestADumpEndsWellOnlyIfResticDoes(t *testing.T) {
	for script, want := range map[string]string{"printf data": "", "printf data; echo damaged >&2; exit 1": "damaged"} {
		r, _ := scripted(t, script)
		dump, err := r.Dump(t.Context(), "id", "/file")
		if err != nil {
			t.Fatal(err)
		}
		got, err := io.ReadAll(dump)
		if admintest.WantError(t, script, errors.Join(err, dump.Close()), want); string(got) != "data" {
			t.Errorf("%s: read %q", script, got)
		}
	}
}

func TestASecretGivesOnlyAddressAndCredentials(t *testing.T) {
	secret := map[string][]byte{}
	for _, key := range strings.Fields("RESTIC_REPOSITORY RESTIC_PASSWORD AWS_ACCESS_KEY_ID RESTIC_PASSWORD_COMMAND RESTIC_CACERT AWS_CONFIG_FILE LD_PRELOAD PATH") {
		secret[key] = []byte("secret")
	}
	own := []string{"PATH=own", "RESTIC_REPOSITORY=", "RESTIC_PASSWORD_FILE=own", "AWS_SESSION_TOKEN=own", "RESTIC_CACERT=own"}
	got := WithSecret(own, secret)
	want := []string{"PATH=own", "RESTIC_REPOSITORY=", "RESTIC_CACERT=own", "AWS_ACCESS_KEY_ID=secret", "RESTIC_PASSWORD=secret", "RESTIC_REPOSITORY=secret"}
	if !slices.Equal(got, want) || NamesRepository(own) || !NamesRepository(got) {
		t.Errorf("got %q", got)
	}
}
