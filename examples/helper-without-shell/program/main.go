// Command volume-helper is the least that a setupCommand and teardownCommand must do.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
)

func main() {
	dir := flag.String("p", "", "the volume's directory")
	action := flag.String("a", "", "create or delete")
	flag.Int64("s", 0, "the size in bytes")
	flag.String("m", "", "the volume mode")
	flag.Parse()
	if err := run(*action, *dir); err != nil {
		log.Fatal(err)
	}
}

func run(action, dir string) error {
	switch action {
	case "create":
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		return os.Chmod(dir, 0o777)
	case "delete":
		// Unlike the default teardown, this also empties anything that is mounted in the volume.
		return os.RemoveAll(dir)
	}
	return fmt.Errorf("unknown action %q", action)
}
