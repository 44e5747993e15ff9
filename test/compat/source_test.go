package compat

import (
	"errors"
	"go/ast"
	"go/build"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

const (
	module = "local-path-provisioner"
	root   = "../.."
)

// source is the product's code: the main package, and each package of the module that it leads to.
// The tests search it in place of importing it, so that packages can move and unexported names count.
type source struct {
	fileSet  *token.FileSet
	info     types.Info
	packages map[string]sourcePackage
	err      error
}

type sourcePackage struct {
	types *types.Package
	files []*ast.File
}

var loadSource = sync.OnceValue(func() *source {
	s := &source{
		fileSet:  token.NewFileSet(),
		packages: map[string]sourcePackage{},
		info: types.Info{
			Types: map[ast.Expr]types.TypeAndValue{}, Defs: map[*ast.Ident]types.Object{}, Uses: map[*ast.Ident]types.Object{},
		},
	}
	s.load(module)
	return s
})

func product(t *testing.T) *source {
	t.Helper()
	s := loadSource()
	if s.err != nil {
		t.Fatal(s.err)
	}
	return s
}

// Import implements types.Importer. It leaves out other modules and the standard library, which would take many seconds.
func (s *source) Import(path string) (*types.Package, error) {
	if !strings.HasPrefix(path, module+"/") {
		return nil, errors.New("not in the module")
	}
	if _, loaded := s.packages[path]; !loaded {
		s.load(path)
	}
	return s.packages[path].types, nil
}

func (s *source) load(path string) {
	linux := build.Default
	linux.GOOS = "linux"
	folder, err := linux.ImportDir(filepath.Join(root, strings.TrimPrefix(path, module)), 0)
	s.err = errors.Join(s.err, err)
	var p sourcePackage
	for _, name := range folder.GoFiles {
		file, err := parser.ParseFile(s.fileSet, filepath.Join(folder.Dir, name), nil, parser.SkipObjectResolution)
		if err != nil {
			s.err = errors.Join(s.err, err)
			continue
		}
		p.files = append(p.files, file)
	}
	// The missing imports cause type errors, but our own constants and types are still worked out.
	checker := types.Config{Importer: s, Error: func(error) {}}
	p.types, _ = checker.Check(path, s.fileSet, p.files, &s.info)
	s.packages[path] = p
}

// inspect is ast.Inspect for a package, without its declarations of constants: one that nothing uses has no effect.
func (p sourcePackage) inspect(visit func(ast.Node)) {
	for _, file := range p.files {
		ast.Inspect(file, func(node ast.Node) bool {
			if declaration, ok := node.(*ast.GenDecl); ok && declaration.Tok == token.CONST {
				return false
			}
			visit(node)
			return true
		})
	}
}

// text returns the value of a constant string expression, and "" for any other node.
func (s *source) text(node ast.Node) string {
	expression, _ := node.(ast.Expr)
	value := s.info.Types[expression].Value
	// The checker skips the keys in a literal of a type that it does not know.
	if literal, ok := node.(*ast.BasicLit); ok {
		value = constant.MakeFromLiteral(literal.Value, literal.Kind, 0)
	}
	if value == nil || value.Kind() != constant.String {
		return ""
	}
	return constant.StringVal(value)
}

// texts returns the constant strings that a package uses.
func (s *source) texts(p sourcePackage) []string {
	var texts []string
	p.inspect(func(node ast.Node) {
		if text := s.text(node); text != "" {
			texts = append(texts, text)
		}
	})
	return texts
}

// closest returns the index of the candidate that lacks the fewest released names, and of those the shortest.
func closest(released []string, candidates [][]string) int {
	best := 0
	for i, candidate := range candidates {
		lacks, bestLacks := len(missing(released, candidate)), len(missing(released, candidates[best]))
		if lacks < bestLacks || lacks == bestLacks && len(candidate) < len(candidates[best]) {
			best = i
		}
	}
	return best
}

// lastName returns Name for the expressions Name and pkg.Name, and "" for any other.
func lastName(expression ast.Expr) string {
	switch e := expression.(type) {
	case *ast.Ident:
		return e.Name
	case *ast.SelectorExpr:
		return e.Sel.Name
	}
	return ""
}
