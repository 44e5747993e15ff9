//go:build failover

// Package failover cuts the power and the network of nodes under databases that have standbys, and checks what each failover has kept.
package failover

import (
	"testing"

	"local-path-provisioner/test/kit"
)

func TestMain(m *testing.M) { kit.Main(m) }
