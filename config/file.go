package config

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	yamltree "go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

// MaxFileSize is the size above which a file is refused. A ConfigMap can hold no more either.
const MaxFileSize = 1 << 20

// File is one part of the configuration as it was saved. The zero File is an absent one.
type File struct {
	// Name is what messages call the file.
	Name string
	Data string
	// Failure says why the file could not be read.
	Failure string
}

// Read reads a file, but no more of it than it takes to see that it is too large.
func Read(name string, r io.Reader) File {
	data, err := io.ReadAll(io.LimitReader(r, MaxFileSize+1))
	if err != nil {
		return File{Name: name, Failure: err.Error()}
	}
	return File{Name: name, Data: string(data)}
}

// ReadFile is Read for a file on disk.
func ReadFile(path string) File {
	f, err := os.Open(path)
	if err != nil {
		return File{Name: path, Failure: err.Error()}
	}
	defer func() { _ = f.Close() }()
	return Read(path, f)
}

func (f File) orDefault(name, data string) File {
	if f.Name == "" {
		return File{Name: name, Data: data}
	}
	return f
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// text returns the content without a byte-order mark, and with Unix line ends.
func (f File) text() (string, error) {
	if f.Failure != "" {
		return "", errors.New(f.Failure)
	}
	if len(f.Data) > MaxFileSize {
		return "", errors.New("larger than the limit of 1 MiB")
	}
	text, _, err := transform.String(unicode.BOMOverride(encoding.UTF8Validator), f.Data)
	if err != nil || strings.ContainsRune(text, 0) {
		return "", errors.New("not UTF-8 text: save it as UTF-8")
	}
	return lineEnds.Replace(text), nil
}

// Documents returns, as JSON, the file's JSON object or its YAML documents that are not empty.
// ignored is what follows a JSON object. A file that is past one of the limits is an error.
func (f File) Documents() (documents []json.RawMessage, ignored string, err error) {
	return f.documents(maxValues)
}

// documents is Documents with a limit of its own on the number of keys and values.
func (f File) documents(limit int) (documents []json.RawMessage, ignored string, err error) {
	documents, ignored, err = f.split()
	var counted tally
	for _, document := range documents {
		if err := counted.addJSON(document); err != nil {
			return nil, "", err
		}
	}
	if counted.values > limit {
		return nil, "", tooManyValues(limit)
	}
	return documents, ignored, err
}

// split is Documents, but leaves it to the caller to check the documents' depth and number of values.
func (f File) split() (documents []json.RawMessage, ignored string, err error) {
	text, err := f.text()
	if err != nil {
		return nil, "", err
	}
	if !utilyaml.IsJSONBuffer([]byte(text)) {
		documents, err = yamlDocuments(text)
		return documents, "", err
	}
	var object json.RawMessage
	decoder := json.NewDecoder(strings.NewReader(text))
	err = decoder.Decode(&object)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := 1 + strings.Count(text[:max(0, syntax.Offset-1)], "\n")
		return nil, "", fmt.Errorf("line %d: not valid JSON: %w", line, err)
	}
	if err != nil {
		return nil, "", errors.New("not valid JSON: it ends before its last closing brace")
	}
	return []json.RawMessage{object}, strings.TrimSpace(text[decoder.InputOffset():]), nil
}

func yamlDocuments(text string) ([]json.RawMessage, error) {
	if err := checkBeforeParsing(text); err != nil {
		return nil, err
	}
	var documents []json.RawMessage
	var expanded tally
	reader := utilyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text)))
	for range maxDocuments + 1 {
		source, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if err != nil {
			return nil, err
		}
		// Converting expands aliases, so a document that may have any is first measured as a tree, where they are pointers.
		if bytes.ContainsRune(source, '&') && bytes.ContainsRune(source, '*') {
			var root yamltree.Node
			if err := yamltree.Unmarshal(source, &root); err != nil {
				return nil, yamlError(err, string(source), len(documents))
			}
			if err := expanded.addYAML(&root, 0); err != nil {
				return nil, err
			}
		}
		document, err := yaml.YAMLToJSONStrict(source)
		if err != nil {
			return nil, yamlError(err, string(source), len(documents))
		}
		if string(document) != "null" {
			documents = append(documents, document)
		}
	}
	return nil, fmt.Errorf("holds more than %d YAML documents", maxDocuments)
}

// yamlCauses explains the mistakes for which the parser's own message is of no help.
var yamlCauses = []struct {
	sign *regexp.Regexp
	fix  string
}{
	{regexp.MustCompile("(?m)^```"), "remove the lines with ```"},
	{regexp.MustCompile(`(?m)^\s*/[/*]`), "comments start with #"},
	{regexp.MustCompile(`(?m)^ *\t`), "YAML cannot be indented with tabs: use spaces"},
	{regexp.MustCompile(`\x{a0}`), "it holds a no-break space, as text copied from a web page can"},
}

func yamlError(err error, source string, earlier int) error {
	message := "not valid YAML: " + strings.Join(strings.Fields(fmt.Sprintf("%.800s", strings.TrimPrefix(err.Error(), "yaml: "))), " ")
	if earlier > 0 {
		message = fmt.Sprintf("document %d: %s", earlier+1, message)
	}
	for _, cause := range yamlCauses {
		if cause.sign.MatchString(source) {
			return fmt.Errorf("%s (%s)", message, cause.fix)
		}
	}
	return errors.New(message)
}
