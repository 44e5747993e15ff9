// Command release builds and publishes what a release consists of, and the images that tests need.
// It is a module of its own, so that its libraries are not among the product's. Run it at the top of the repository.
package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

const product = "local-path-provisioner"

const usage = `usage: release build   write a release to dist/VERSION
       release push    send a release's image and chart to the registry that it names
       release image   write one platform's image as an archive
       release pack    write folders as an image archive, for tests
       release serve   run a registry that keeps everything in memory, for tests`

// A command defines its flags, and returns what to run once they are parsed.
type command func(*flag.FlagSet) (run func() error)

func main() {
	commands := map[string]command{"build": buildCommand, "push": pushCommand, "image": imageCommand, "pack": packCommand, "serve": serveCommand}
	if len(os.Args) < 2 || commands[os.Args[1]] == nil {
		fmt.Fprintln(os.Stderr, usage)
		os.Exit(2)
	}
	flags := flag.NewFlagSet(os.Args[1], flag.ExitOnError)
	run := commands[os.Args[1]](flags)
	if err := errors.Join(flags.Parse(os.Args[2:]), run()); err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func say(format string, args ...any) { fmt.Fprintf(os.Stderr, "release: "+format+"\n", args...) }

// output runs a program with more variables, and returns what it printed.
func output(variables []string, program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	command := exec.Command(program, args...)
	command.Env, command.Stderr = append(os.Environ(), variables...), &stderr
	stdout, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", command, err, &stderr)
	}
	return strings.TrimSpace(string(stdout)), nil
}
