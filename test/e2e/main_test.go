//go:build e2e

// Package e2e tests the product on a real cluster, one file for each feature. See docs/development/testing.md.
package e2e

import (
	"testing"

	"local-path-provisioner/test/kit"
)

func TestMain(m *testing.M) { kit.Main(m) }
