package validate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/config"
)

// inputs sorts the files on the command line into the parts of one configuration.
type inputs struct {
	configMapName string
}

// header is as much of a document as tells what it is.
type header struct {
	Kind     string
	Metadata struct{ Name string }
	Spec     json.RawMessage

	document json.RawMessage
}

// gather lets a config or a template replace the ConfigMap's, as the controller's flags do.
func (in inputs) gather(names []string, stdin io.Reader) (config.Files, error) {
	var files, alone config.Files
	given := map[string]string{}
	for _, name := range names {
		file := open(name, stdin)
		headers, err := headersOf(&file)
		if err != nil {
			return files, fmt.Errorf("%s: %w", file.Name, err)
		}
		var part string
		switch {
		case len(headers) == 1 && isTemplate(headers[0]):
			part, alone.Template = "template", file
		case !slices.ContainsFunc(headers, func(h header) bool { return h.Kind != "" }):
			part, alone.Config = "config", file
		default:
			cm, err := in.configMap(headers)
			if err != nil {
				return files, fmt.Errorf("%s: %w", file.Name, err)
			}
			part, files = "ConfigMap", config.FilesOf(cm)
		}
		if earlier, taken := given[part]; taken {
			return files, fmt.Errorf("%s and %s both hold a %s: check them one at a time", earlier, file.Name, part)
		}
		given[part] = file.Name
	}
	files.Config, files.Template = cmp.Or(alone.Config, files.Config), cmp.Or(alone.Template, files.Template)
	if files == (config.Files{}) {
		return files, fmt.Errorf("%s: the ConfigMap has none of the keys %s, %s, %s and %s",
			given["ConfigMap"], config.KeyConfig, config.KeyTemplate, config.KeySetup, config.KeyTeardown)
	}
	return files, nil
}

func open(name string, stdin io.Reader) config.File {
	if name == "-" {
		return config.Read("standard input", stdin)
	}
	return config.ReadFile(name)
}

// headersOf also replaces a lone YAML object by its JSON, so that a large file is not converted twice.
func headersOf(file *config.File) ([]header, error) {
	documents, ignored, err := file.Documents()
	if len(documents) == 1 && ignored == "" && documents[0][0] == '{' && len(documents[0]) <= config.MaxFileSize {
		file.Data = string(documents[0])
	}
	headers := make([]header, len(documents))
	for i, document := range documents {
		// A document of the wrong shape is reported, with its place, by whatever reads it next.
		_ = json.Unmarshal(document, &headers[i])
		headers[i].document = document
	}
	return headers, err
}

func isTemplate(h header) bool {
	return strings.EqualFold(h.Kind, "Pod") || h.Kind == "" && h.Spec != nil
}

func (in inputs) configMap(headers []header) (*corev1.ConfigMap, error) {
	firstKind := headers[0].Kind
	headers = slices.DeleteFunc(headers, func(h header) bool { return !strings.EqualFold(h.Kind, "ConfigMap") })
	if len(headers) == 0 {
		return nil, fmt.Errorf("holds no config, template or ConfigMap, but an object of kind %.80q", firstKind)
	}
	if count := len(headers); count > 1 {
		headers = slices.DeleteFunc(headers, func(h header) bool { return h.Metadata.Name != in.configMapName })
		if len(headers) != 1 {
			return nil, fmt.Errorf("%d of its %d ConfigMaps are named %q: choose one with --configmap-name", len(headers), count, in.configMapName)
		}
	}
	var cm corev1.ConfigMap
	if err := json.Unmarshal(headers[0].document, &cm); err != nil {
		return nil, fmt.Errorf(`not a valid ConfigMap (is a "|" missing after a key?): %w`, err)
	}
	return &cm, nil
}
