package storageclass

import (
	"reflect"
	"strconv"
	"strings"
	"text/template/parse"
)

// The template package can neither be interrupted nor report a missing key that `index` reads.
// So we add calls of our own, named hooks here, to the parsed pattern before it runs.

// hook sees a value on its way through a pipeline.
type hook = func(reflect.Value) (reflect.Value, error)

// call returns a command that calls fn.
func (r *rendering) call(fn any) *parse.CommandNode {
	name := "_hook" + strconv.Itoa(len(r.funcs))
	r.funcs[name] = fn
	return &parse.CommandNode{Args: []parse.Node{parse.NewIdentifier(name)}}
}

// action returns an action that runs fn and prints nothing.
func (r *rendering) action(fn func() error) parse.Node {
	return &parse.ActionNode{Pipe: &parse.PipeNode{Cmds: []*parse.CommandNode{r.call(func() (string, error) { return "", fn() })}}}
}

// through returns an argument that passes its value through h.
func (r *rendering) through(arg parse.Node, h hook) parse.Node {
	return &parse.PipeNode{Cmds: []*parse.CommandNode{{Args: []parse.Node{arg}}, r.call(h)}}
}

// instrumentList makes a list pay for its own nodes each time it runs. The lists inside it pay for theirs.
func (r *rendering) instrumentList(list *parse.ListNode) {
	if list == nil {
		return
	}
	steps := int64(1 + len(list.Nodes))
	nodes := []parse.Node{r.action(func() error { return r.spend(steps) })}
	for _, node := range list.Nodes {
		switch n := node.(type) {
		case *parse.ActionNode:
			steps += r.instrumentPipe(n.Pipe, 0)
			if len(n.Pipe.Decl) == 0 {
				n.Pipe.Cmds = append(n.Pipe.Cmds, r.call(r.printed))
			}
			nodes = append(nodes, node)
			continue
		case *parse.IfNode:
			steps += r.instrumentBranch(&n.BranchNode)
		case *parse.WithNode:
			steps += r.instrumentBranch(&n.BranchNode)
		case *parse.RangeNode:
			steps += r.instrumentBranch(&n.BranchNode)
			// A range sorts a whole map, even if it then breaks off.
			n.Pipe.Cmds = append(n.Pipe.Cmds, r.call(func(v reflect.Value) (reflect.Value, error) { return r.tested(v), r.spendOn(v, 1) }))
		case *parse.TemplateNode:
			steps += r.instrumentPipe(n.Pipe, 0)
		default:
			nodes = append(nodes, node)
			continue
		}
		nodes = append(nodes, r.surround(node)...)
	}
	list.Nodes = nodes
}

func (r *rendering) instrumentBranch(branch *parse.BranchNode) int64 {
	r.instrumentList(branch.List)
	r.instrumentList(branch.ElseList)
	return r.instrumentPipe(branch.Pipe, 0)
}

// surround puts a block between two actions, which track the depth and whether the block prints anything.
func (r *rendering) surround(node parse.Node) []parse.Node {
	var start, levels int
	if node.Type() == parse.NodeRange || node.Type() == parse.NodeTemplate {
		levels = 1
	}
	enter := func() error {
		start = r.text.Len()
		if r.depth += levels; r.depth > maxDepth {
			return errTooDeep
		}
		return r.spend(2)
	}
	leave := func() error {
		r.depth -= levels
		if start == r.text.Len() {
			r.noteGap(gap{start: start, end: start, key: r.lastBlank, filled: placeholder, block: true})
		}
		return nil
	}
	return []parse.Node{r.action(enter), node, r.action(leave)}
}

// instrumentPipe returns the steps that one run of the pipeline takes, apart from those for long values.
func (r *rendering) instrumentPipe(pipe *parse.PipeNode, depth int) (steps int64) {
	if pipe == nil {
		return 0
	}
	if depth > maxDepth {
		pipe.Cmds = []*parse.CommandNode{r.call(func() (string, error) { return "", errTooDeep })}
		return 1
	}
	var cmds []*parse.CommandNode
	for _, cmd := range pipe.Cmds {
		guard := r.argumentGuard(cmd.Args[0])
		if guard != nil && len(cmds) > 0 {
			cmds = append(cmds, r.call(guard))
		}
		cmds = append(cmds, cmd)
		if read := r.readHook(cmd.Args[0]); read != nil {
			cmds = append(cmds, r.call(read))
		}
		for i, arg := range cmd.Args {
			steps += 1 + r.instrumentPipe(pipeIn(arg), depth+1)
			if i > 0 {
				cmd.Args[i] = r.instrumentArgument(arg, guard)
			}
		}
	}
	pipe.Cmds = cmds
	return steps
}

func pipeIn(arg parse.Node) *parse.PipeNode {
	if chain, ok := arg.(*parse.ChainNode); ok {
		arg = chain.Node
	}
	pipe, _ := arg.(*parse.PipeNode)
	return pipe
}

func (r *rendering) instrumentArgument(arg parse.Node, guard hook) parse.Node {
	switch arg.(type) {
	case *parse.NilNode, *parse.NumberNode, *parse.StringNode, *parse.BoolNode:
		return arg // A constant takes its type from the function that it is given to.
	}
	if read := r.readHook(arg); read != nil {
		arg = r.through(arg, read)
	}
	if guard != nil {
		arg = r.through(arg, guard)
	}
	return arg
}

// readHook returns the hook for the result of a node that reads a field, or nil for any other node.
func (r *rendering) readHook(node parse.Node) hook {
	var name string
	switch n := node.(type) {
	case *parse.FieldNode, *parse.VariableNode:
		name = n.String()
	case *parse.ChainNode:
		name = "." + strings.Join(n.Field, ".")
	}
	if !strings.Contains(name, ".") {
		return nil
	}
	return func(v reflect.Value) (reflect.Value, error) {
		if err := r.spend(int64(strings.Count(name, "."))); err != nil {
			return v, err
		}
		return r.read(v, blank{key: name, isNil: true})
	}
}

// argumentGuard returns the hook for the arguments of a function or a method, or nil if they need none.
func (r *rendering) argumentGuard(function parse.Node) hook {
	var name string
	if identifier, ok := function.(*parse.IdentifierNode); ok {
		name = identifier.Ident
	}
	switch name {
	case "eq", "ne":
		return func(v reflect.Value) (reflect.Value, error) { return r.tested(v), r.spendOn(v, bytesReadPerStep) }
	case "lt", "le", "gt", "ge":
		return func(v reflect.Value) (reflect.Value, error) { return v, r.spendOn(v, bytesReadPerStep) }
	case "slice", "call":
		return r.required
	case "":
		// A method, such as a time's Format, can make text from its arguments.
		return func(v reflect.Value) (reflect.Value, error) {
			if err := r.spendOn(v, bytesPerStep); err != nil {
				return v, err
			}
			return r.required(v)
		}
	}
	return nil
}
