package config

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

// decoder fills a value as encoding/json does, ignoring the case of keys. Unlike it, it goes on after a
// mistake and gives each its place, and it warns of keys that have no effect.
type decoder struct {
	// scalarsAsText takes a number or a boolean where text is due, as templates in use rely on.
	scalarsAsText bool
	maxValues     int
}

// file decodes the file's only document into target, and reports whether there was an object to decode.
func (d decoder) file(at place, f File, target any) bool {
	documents, ignored, err := f.split()
	switch {
	case err != nil:
		at.problem("%v", err)
	case len(documents) == 0:
		at.problem("is empty")
	case len(documents) > 1:
		at.problem("holds %d YAML documents: keep one", len(documents))
	default:
		if ignored != "" {
			at.warn("the text after the closing brace is ignored: %.40q", ignored)
		}
		d.document(at, documents[0], reflect.ValueOf(target).Elem())
	}
	return !at.hasProblem()
}

func (d decoder) document(at place, document json.RawMessage, target reflect.Value) {
	var counted tally
	root, err := parseTree(document, &counted)
	if err == nil && counted.values > d.maxValues {
		err = tooManyValues(d.maxValues)
	}
	if err != nil {
		at.problem("%v", err)
		return
	}
	d.value(at, root, target)
}

// hugeQuantity matches the quantities whose parsing takes time without bound, such as "1e-999999999".
var hugeQuantity = regexp.MustCompile(`^.{100}|[eE][-+]?\d{3}`)

func (d decoder) value(at place, t *tree, target reflect.Value) {
	_, custom := target.Addr().Interface().(json.Unmarshaler)
	kind, raw := target.Kind(), t.raw
	switch {
	case t.null():
	case target.Type() == reflect.TypeFor[resource.Quantity]() && hugeQuantity.Match(raw):
		at.problem("%s is too long for a quantity, or its exponent is", found(raw))
	case custom:
		if err := json.Unmarshal(raw, target.Addr().Interface()); err != nil {
			at.problem("%.80q: %v", strings.Trim(string(raw), `"`), err)
		}
	case kind == reflect.Pointer:
		target.Set(reflect.New(target.Type().Elem()))
		d.value(at, t, target.Elem())
	case kind == reflect.Struct && raw[0] == '{':
		d.fields(at, t, target)
	case kind == reflect.Map && raw[0] == '{':
		d.entries(at, t, target)
	case kind == reflect.Slice && raw[0] == '[':
		d.items(at, t, target)
	case kind == reflect.String && d.scalarsAsText && !bytes.ContainsAny(raw[:1], `"[{`):
		target.SetString(string(raw))
	case json.Unmarshal(raw, target.Addr().Interface()) != nil:
		at.problem("must be %s, not %s", expected(kind), found(raw))
	}
}

// structKeys lists the keys of a struct type, and the index of each one's field.
func structKeys(t reflect.Type) (names []string, indexes [][]int) {
	for _, field := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		// Kubernetes types embed their metadata under a name of its own, and the rest inline.
		promoted := len(field.Index) > 1 && !strings.HasPrefix(t.Field(field.Index[0]).Tag.Get("json")+",", ",")
		if name != "" && !promoted {
			names, indexes = append(names, name), append(indexes, field.Index)
		}
	}
	return names, indexes
}

func (d decoder) fields(at place, object *tree, target reflect.Value) {
	if len(object.children) == 0 {
		return
	}
	names, indexes := structKeys(target.Type())
	seen := map[int]bool{}
	for _, value := range object.children {
		key := value.key
		i := slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(name, key) })
		if i < 0 {
			at.key(key).warn("unknown key, ignored%s", suggestion{key, names})
			continue
		}
		if seen[i] {
			at.key(key).warn("given twice; the last one counts")
		}
		seen[i] = true
		field := target.FieldByIndex(indexes[i])
		field.SetZero()
		d.value(at.key(names[i]), value, field)
	}
}

func (d decoder) entries(at place, object *tree, target reflect.Value) {
	target.Set(reflect.MakeMap(target.Type()))
	for _, value := range object.children {
		name := value.key
		key, entry := reflect.ValueOf(name).Convert(target.Type().Key()), reflect.New(target.Type().Elem()).Elem()
		if target.MapIndex(key).IsValid() {
			at.key(name).warn("given twice; the last one counts")
		}
		if value.null() && entry.Kind() == reflect.String && !d.scalarsAsText {
			at.key(name).problem(`has no value: give one, or "" for an empty one`)
		}
		d.value(at.key(name), value, entry)
		target.SetMapIndex(key, entry)
	}
}

func (d decoder) items(at place, list *tree, target reflect.Value) {
	items := list.children
	target.Set(reflect.MakeSlice(target.Type(), len(items), len(items)))
	for i, item := range items {
		if item.null() {
			at.index(i).problem("is null: fill it in or remove it")
		}
		d.value(at.index(i), item, target.Index(i))
	}
}

func expected(kind reflect.Kind) string {
	switch kind {
	case reflect.Struct, reflect.Map:
		return "an object"
	case reflect.Slice:
		return "a list"
	case reflect.String:
		return "text in quotes"
	case reflect.Bool:
		return "true or false"
	case reflect.Int32:
		return "a whole number up to 2147483647"
	default:
		return "a whole number"
	}
}

func found(raw json.RawMessage) string {
	switch raw[0] {
	case '{':
		return "an object"
	case '[':
		return "a list"
	case '"':
		return fmt.Sprintf("the text %.80q", raw[1:len(raw)-1])
	}
	return fmt.Sprintf("%.80s", raw)
}
