package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// decoder reads a file with encoding/json, after a pass that cleans it. The pass does what that package cannot:
// it gives each bad value and unknown key its full place, refuses stray nulls, and drops overridden keys.
type decoder struct {
	// scalarsAsText accepts a number or a boolean in place of text, as templates in use rely on.
	scalarsAsText bool
	maxValues     int

	// document is valid JSON, so reading tokens from it cannot fail.
	document json.RawMessage
	tokens   *json.Decoder
}

// file decodes the file's only document into target, and reports whether there was an object to decode.
func (d decoder) file(at place, f File, target any) bool {
	documents, ignored, err := f.documents(d.maxValues)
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
		d.document, d.tokens = documents[0], json.NewDecoder(bytes.NewReader(documents[0]))
		var clean bytes.Buffer
		encoder := json.NewEncoder(&clean)
		encoder.SetEscapeHTML(false)
		err := encoder.Encode(d.clean(at, reflect.TypeOf(target)))
		if err := errors.Join(err, json.Unmarshal(clean.Bytes(), target)); err != nil {
			at.problem("%v", err)
		}
	}
	return !at.hasProblem()
}

// peek returns the first byte of the next value.
func (d decoder) peek() byte {
	return bytes.TrimLeft(d.document[d.tokens.InputOffset():], ",: \t\r\n")[0]
}

// hugeQuantity matches the quantities whose parsing takes time without bound, such as "1e-999999999".
var hugeQuantity = regexp.MustCompile(`^.{100}|[eE][-+]?\d{3}`)

// clean reads the next value, and returns what of it fits type t.
func (d decoder) clean(at place, t reflect.Type) any {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	custom := reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]())
	kind, first := t.Kind(), d.peek()
	switch {
	case first == '{' && !custom && (kind == reflect.Struct || kind == reflect.Map):
		return d.object(at, t)
	case first == '[' && kind == reflect.Slice:
		return d.list(at, t)
	}
	var raw json.RawMessage
	_ = d.tokens.Decode(&raw)
	if kind == reflect.String && d.scalarsAsText && !strings.ContainsRune(`"[{n`, rune(first)) {
		return string(raw)
	}
	if t == reflect.TypeFor[resource.Quantity]() && hugeQuantity.Match(raw) {
		at.problem("%.80q is too long for a quantity, or its exponent is", bytes.Trim(raw, `"`))
		return nil
	}
	err := json.Unmarshal(raw, reflect.New(t).Interface())
	if err == nil {
		return raw
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		at.problem("must be %s (found: %.80s)", expected(mismatch.Type.Kind()), mismatch.Value)
	} else {
		at.problem("%.80q: %.200v", bytes.Trim(raw, `"`), err)
	}
	return nil
}

func (d decoder) object(at place, t reflect.Type) map[string]any {
	members := map[string]any{}
	_, _ = d.tokens.Token()
	for d.tokens.More() {
		token, _ := d.tokens.Token()
		key := token.(string)
		name, memberType := member(at, t, key)
		if memberType == nil {
			_ = d.tokens.Decode(new(json.RawMessage))
			continue
		}
		if _, seen := members[name]; seen {
			at.key(key).warn("given twice; the last one counts")
		}
		if d.peek() == 'n' && t == reflect.TypeFor[map[string]string]() && !d.scalarsAsText {
			at.key(name).problem(`has no value: give one, or "" for an empty one`)
		}
		members[name] = d.clean(at.key(name), memberType)
	}
	_, _ = d.tokens.Token()
	return members
}

// member returns the proper name and the type of a key of a map or struct. For an unknown key it warns, and the type is nil.
func member(at place, t reflect.Type, key string) (string, reflect.Type) {
	if t.Kind() == reflect.Map {
		return key, t.Elem()
	}
	var known []string
	for _, field := range value.TypeReflectEntryOf(t).OrderedFields() {
		if strings.EqualFold(field.JsonName, key) {
			return field.JsonName, field.GetFrom(reflect.Zero(t)).Type()
		}
		known = append(known, field.JsonName)
	}
	at.key(key).warn("unknown key, ignored%s", suggestion{key, known})
	return key, nil
}

func (d decoder) list(at place, t reflect.Type) []any {
	items := []any{}
	_, _ = d.tokens.Token()
	for i := 0; d.tokens.More(); i++ {
		if d.peek() == 'n' {
			at.index(i).problem("is null: fill it in or remove it")
		}
		items = append(items, d.clean(at.index(i), t.Elem()))
	}
	_, _ = d.tokens.Token()
	return items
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
