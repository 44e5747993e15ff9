package storageclass

import "reflect"

// blank describes a value that comes from a label or annotation which is missing or names no directory.
// The template package passes values on as they are, so such a value is known by its address,
// also after it has been through a variable, `or`, `with` or `template`.
type blank struct {
	key string
	// missing is set if the claim lacks the key. A pattern may test such a value or replace it, but not print it.
	missing bool
	// isNil is set for a missing field, such as .PVC.Labels.team, which in Go templates equals nil and not "".
	isNil bool
	// filled is what the value would be if the key held placeholder.
	filled string
}

// placeholder stands for any ordinary name.
const placeholder = "x"

func (r *rendering) mark(value any, b blank) reflect.Value {
	pointer := reflect.New(reflect.TypeOf(value))
	pointer.Elem().Set(reflect.ValueOf(value))
	r.blanks[pointer.Interface()] = b
	return pointer.Elem()
}

func (r *rendering) blankIn(v reflect.Value) (blank, bool) {
	if !v.CanAddr() {
		return blank{}, false
	}
	b, ok := r.blanks[v.Addr().Interface()]
	return b, ok
}

// read marks what a field or a key gave as ifBlank, if it is a blank. An invalid value means that there is no such key.
func (r *rendering) read(v reflect.Value, ifBlank blank) (reflect.Value, error) {
	ifBlank.filled, ifBlank.missing = placeholder, !v.IsValid()
	if ifBlank.missing {
		v = reflect.ValueOf("")
	}
	if err := r.spendOn(v, bytesReadPerStep); err != nil || v.Kind() != reflect.String || !collapses(v.String()) {
		return v, err
	}
	r.lastBlank = ifBlank.key
	return r.mark(v.Interface(), ifBlank), nil
}

// required guards a use of a value that neither tests it nor replaces it.
func (r *rendering) required(v reflect.Value) (reflect.Value, error) {
	if b, _ := r.blankIn(v); b.missing {
		return v, refusef("uses %s, a label or annotation that the claim lacks: add it to the claim, "+
			"or give the pattern a default with `or`", b.key)
	}
	if !v.IsValid() {
		return v, refusef("uses a value that is nil")
	}
	return v, nil
}

// tested gives `eq`, `ne` and `range` the nil that they expect of a missing field.
func (r *rendering) tested(v reflect.Value) reflect.Value {
	if b, _ := r.blankIn(v); b.missing && b.isNil {
		return reflect.Value{}
	}
	return v
}
