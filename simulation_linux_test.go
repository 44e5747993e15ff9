package main

import (
	"testing"

	"local-path-provisioner/test/simulation"
)

func TestSimulation(t *testing.T) {
	simulation.Run(t, simulation.Product{Lead: lead, NewRunner: newAdminRunner})
}
