package nodecmd

import (
	"fmt"

	"local-path-provisioner/internal/nodework"
)

func (s step) run(verb nodework.Verb) error { return fmt.Errorf("unknown step %q", verb) }
