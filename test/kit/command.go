package kit

import (
	"bytes"
	"errors"
	"fmt"
	"os/exec"
	"strings"
)

// Result is what a program printed, and how it ended.
type Result struct {
	Stdout, Stderr string
	ExitCode       int
}

// Output returns all that the program printed.
func (r Result) Output() string { return r.Stdout + r.Stderr }

func output(command *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	command.Stderr = &stderr
	stdout, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", command, err, stdout, &stderr)
	}
	return string(stdout), nil
}

// control runs test/cluster/cluster.
func control(args ...string) error {
	_, err := output(exec.Command(script(), args...))
	return err
}

// Command prepares a program to run at the top of the repository, where it reaches the cluster.
func (e *Env) Command(program string, args ...string) *exec.Cmd {
	command := exec.CommandContext(e.Ctx, program, args...)
	command.Dir = Path()
	return command
}

// Run runs a program, such as "helm" or Binary(), that must succeed, and returns its standard output.
func (e *Env) Run(program string, args ...string) string {
	e.T.Helper()
	stdout, err := output(e.Command(program, args...))
	e.Must(err)
	return stdout
}

// Try runs a program that may fail, with stdin as its input.
func (e *Env) Try(stdin, program string, args ...string) Result {
	e.T.Helper()
	var stdout, stderr strings.Builder
	command := e.Command(program, args...)
	command.Stdin, command.Stdout, command.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := command.Run(); !errors.As(err, new(*exec.ExitError)) {
		e.Must(err)
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), ExitCode: command.ProcessState.ExitCode()}
}

// Kubectl runs kubectl, by default in the test's namespace.
func (e *Env) Kubectl(args ...string) string {
	e.T.Helper()
	return e.Run("kubectl", append([]string{"--namespace", e.Namespace}, args...)...)
}
