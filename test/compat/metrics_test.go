package compat

import (
	"go/ast"
	"strings"
	"testing"
)

func TestReleasedMetricsKeepTheirNamesAndLabels(t *testing.T) {
	s := product(t)
	var names []string
	for _, p := range s.packages {
		names = append(names, s.metrics(p)...)
	}
	Check(t, "metrics", names)
}

// metrics returns "name" for each metric that a package describes, and "name label" for each of its labels.
func (s *source) metrics(p sourcePackage) []string {
	var calls []*ast.CallExpr
	var prefix string
	p.inspect(func(node ast.Node) {
		if call, ok := node.(*ast.CallExpr); ok && len(call.Args) > 0 {
			calls = append(calls, call)
			if lastName(call.Fun) == "WrapRegistererWithPrefix" {
				prefix = s.text(call.Args[0])
			}
		}
	})
	var names []string
	add := func(name string, labelLists ...ast.Expr) {
		names = append(names, name)
		for _, list := range labelLists {
			for _, label := range s.labels(list) {
				names = append(names, name+" "+label)
			}
		}
	}
	for _, call := range calls {
		if lastName(call.Fun) == "NewDesc" {
			add(s.text(call.Args[0]), call.Args[2:]...)
		} else if options, ok := call.Args[0].(*ast.CompositeLit); ok && strings.HasSuffix(lastName(options.Type), "Opts") {
			add(prefix+s.text(field(options, "Name")), append([]ast.Expr{field(options, "ConstLabels")}, call.Args[1:]...)...)
		}
	}
	return names
}

// labels returns the elements of a slice or the keys of a map, which is written in place or held by a variable.
func (s *source) labels(list ast.Expr) []string {
	if name, ok := list.(*ast.Ident); ok {
		list = s.initialValue(name)
	}
	literal, ok := list.(*ast.CompositeLit)
	if !ok {
		return nil
	}
	var labels []string
	for _, element := range literal.Elts {
		if pair, ok := element.(*ast.KeyValueExpr); ok {
			element = pair.Key
		}
		labels = append(labels, s.text(element))
	}
	return labels
}

// initialValue returns the expression that a var declaration gives to a variable, or nil.
func (s *source) initialValue(variable *ast.Ident) (value ast.Expr) {
	for _, p := range s.packages {
		p.inspect(func(node ast.Node) {
			if spec, ok := node.(*ast.ValueSpec); ok && len(spec.Values) == len(spec.Names) {
				for i, name := range spec.Names {
					if s.info.Defs[name] == s.info.Uses[variable] {
						value = spec.Values[i]
					}
				}
			}
		})
	}
	return value
}

// field returns the value that a struct literal gives to a field, or nil.
func field(literal *ast.CompositeLit, name string) ast.Expr {
	for _, element := range literal.Elts {
		if pair, ok := element.(*ast.KeyValueExpr); ok {
			if key, ok := pair.Key.(*ast.Ident); ok && key.Name == name {
				return pair.Value
			}
		}
	}
	return nil
}
