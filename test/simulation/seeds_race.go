//go:build linux && race

package simulation

// The race detector makes each history several times as slow.
const defaultSeeds = 200
