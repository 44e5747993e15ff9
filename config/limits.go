package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	yamltree "go.yaml.in/yaml/v3"
)

// The limits on one file, which bound the time and the memory that it takes to read.
const (
	maxValues = 100_000
	// maxTemplateValues is lower, as one value of a pod can take hundreds of bytes.
	maxTemplateValues = 10_000
	maxSigns          = 75_000
	maxExpandedSize   = 2 << 20
	maxDepth          = 100
	maxDocuments      = 5000
	// maxFindings is how many problems are listed, and how many warnings.
	maxFindings = 100
)

var errTooDeep = fmt.Errorf("is nested more than %d levels deep", maxDepth)

func tooManyValues(limit int) error {
	return fmt.Errorf("holds more than %d keys and values, counting what each alias stands for", limit)
}

// tally counts what a file holds, over all its documents.
type tally struct {
	values, size int
}

func (t *tally) add(size, depth int) error {
	t.values++
	t.size += size
	switch {
	case depth > maxDepth:
		return errTooDeep
	case t.values > maxValues:
		return tooManyValues(maxValues)
	case t.size > maxExpandedSize:
		return errors.New("holds more than 2 MiB of text, counting what each alias stands for")
	}
	return nil
}

// addYAML counts a node as large as it will be once its aliases are expanded. It ends at the first limit.
func (t *tally) addYAML(node *yamltree.Node, depth int) error {
	if node.Kind == yamltree.AliasNode {
		node = node.Alias
	}
	text, _ := json.Marshal(node.Value) // A string cannot fail, but it can grow sixfold.
	err := t.add(len(text), depth)
	for i := 0; err == nil && i < len(node.Content); i++ {
		err = t.addYAML(node.Content[i], depth+1)
	}
	return err
}

// addJSON counts the keys and values of a valid document. It ends at the first limit.
func (t *tally) addJSON(document json.RawMessage) error {
	tokens := json.NewDecoder(bytes.NewReader(document))
	tokens.UseNumber()
	for depth := 1; ; {
		token, err := tokens.Token()
		switch {
		case err != nil:
		case token == json.Delim('}') || token == json.Delim(']'):
			depth--
		case token == json.Delim('{') || token == json.Delim('['):
			err = t.add(0, depth)
			depth++
		default:
			err = t.add(0, depth)
		}
		if err != nil || depth == 1 {
			return err
		}
	}
}

var tagDirective = regexp.MustCompile(`%TAG[ \t]+!`)

// checkBeforeParsing refuses YAML for which even the parser's tree would be too large.
// Each key, value and comment needs a sign of punctuation, and one sign makes at most a few of them.
func checkBeforeParsing(text string) error {
	if tagDirective.MatchString(text) {
		// The parser copies the directive's prefix into each tag.
		return errors.New("holds a %TAG directive: remove it")
	}
	signs := 0
	for i := range len(text) {
		startsItem := text[i] == '-' && (i+1 == len(text) || text[i+1] <= ' ' || text[i+1] > '~')
		startsComment := text[i] == '#' && (i == 0 || text[i-1] != '#')
		if startsItem || startsComment || strings.IndexByte(",:?[{", text[i]) >= 0 {
			signs++
		}
	}
	if signs > maxSigns {
		return fmt.Errorf("holds more than %d commas, colons, brackets, list items and comments", maxSigns)
	}
	return nil
}
