//go:build linux && !race

package simulation

const defaultSeeds = 400
