package storageclass

import (
	"fmt"
	"reflect"
	"strings"
	"text/template"
)

// builtins replaces those of the template package's functions that read a key or make one value from another.
// They give the same results, and a panic in one becomes the pattern's error.
func (r *rendering) builtins() template.FuncMap {
	return template.FuncMap{
		"index":    r.index,
		"len":      r.length,
		"print":    r.formatter(fmt.Sprint, totalSize),
		"println":  r.formatter(fmt.Sprintln, totalSize),
		"printf":   r.formatter(func(args ...any) string { return fmt.Sprintf(args[0].(string), args[1:]...) }, printfSize),
		"html":     r.formatter(template.HTMLEscaper, totalSize),
		"js":       r.formatter(template.JSEscaper, totalSize),
		"urlquery": r.formatter(template.URLQueryEscaper, totalSize),
	}
}

func (r *rendering) index(item reflect.Value, keys ...reflect.Value) (reflect.Value, error) {
	for _, key := range keys {
		_, err := r.required(item)
		if err != nil {
			return item, err
		}
		if item.Kind() != reflect.Map {
			item = item.Index(int(key.Convert(reflect.TypeFor[int]()).Int()))
			continue
		}
		name := fmt.Sprintf("%.320q", key)
		if b, _ := r.blankIn(key); b.missing {
			name = b.key
		}
		if err = r.spendOn(key, bytesReadPerStep); err != nil {
			return item, err
		}
		if item, err = r.read(item.MapIndex(key), blank{key: name}); err != nil {
			return item, err
		}
	}
	return item, nil
}

func (r *rendering) length(v reflect.Value) reflect.Value {
	if b, _ := r.blankIn(v); b.missing {
		return r.mark(v.Len(), blank{key: b.key, missing: true})
	}
	return reflect.ValueOf(v.Len())
}

// formatter wraps a function that makes text. It pays beforehand for the size that estimate expects,
// and text that it makes from a blank is a blank too.
func (r *rendering) formatter(format func(...any) string, estimate func([]any) int64) any {
	return func(values ...reflect.Value) (reflect.Value, error) {
		args, filled := make([]any, len(values)), make([]any, len(values))
		var result blank
		for i, v := range values {
			if v.IsValid() {
				args[i], filled[i] = v.Interface(), v.Interface()
			}
			b, ok := r.blankIn(v)
			if text, isText := args[i].(string); !ok && isText && strings.TrimSpace(text) == "" {
				b, ok = blank{key: r.lastBlank, filled: placeholder}, true
			}
			if ok && !result.missing {
				filled[i], result = b.filled, blank{key: b.key, missing: b.missing}
			}
		}
		if err := r.spend(estimate(args) / bytesPerStep); err != nil {
			return reflect.Value{}, err
		}
		if result.key == "" {
			return reflect.ValueOf(format(args...)), nil
		}
		if err := r.spend(estimate(filled) / bytesPerStep); err != nil {
			return reflect.Value{}, err
		}
		result.filled = format(filled...)
		return r.mark(format(args...), result), nil
	}
}
