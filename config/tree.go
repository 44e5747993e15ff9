package config

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// tree is a JSON value that has been split up once. An object keeps its keys in their order, repeated ones too.
type tree struct {
	// key is set in a member of an object.
	key      string
	raw      json.RawMessage
	children []*tree
}

func (t *tree) null() bool { return string(t.raw) == "null" }

// parseTree splits up a valid JSON document, and counts its keys and values.
func parseTree(document json.RawMessage, counted *tally) (*tree, error) {
	tokens := json.NewDecoder(bytes.NewReader(document))
	tokens.UseNumber()
	var parse func(key string, depth int) (*tree, error)
	parse = func(key string, depth int) (*tree, error) {
		t, start := &tree{key: key}, tokens.InputOffset()
		token, err := tokens.Token()
		if err == nil {
			err = counted.add(0, depth)
		}
		if delimiter, nested := token.(json.Delim); nested {
			for err == nil && tokens.More() {
				name := json.Token("")
				if delimiter == '{' {
					counted.values++
					name, _ = tokens.Token() // The decoder repeats an error at the next token.
				}
				var child *tree
				child, err = parse(fmt.Sprint(name), depth+1)
				t.children = append(t.children, child)
			}
			if err == nil {
				_, err = tokens.Token()
			}
		}
		t.raw = bytes.TrimLeft(document[start:tokens.InputOffset()], ",: \t\r\n")
		return t, err
	}
	return parse("", 1)
}
