package compat

import (
	"go/ast"
	"slices"
	"testing"
)

// The variables that set a flag are pinned with the flags. Code that the controller shares with the admin's commands is handed a getenv.
func TestReleasedVariablesAreStillRead(t *testing.T) {
	s := product(t)
	var variables []string
	for _, p := range s.packages {
		p.inspect(func(node ast.Node) {
			if call, ok := node.(*ast.CallExpr); ok && slices.Contains([]string{"Getenv", "getenv", "LookupEnv"}, lastName(call.Fun)) {
				variables = append(variables, s.text(call.Args[0]))
			}
		})
	}
	Check(t, "variables", variables)
}
