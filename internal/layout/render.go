package layout

import (
	"fmt"
	"strings"
	"text/template"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const maxRendered = 4096

// Subject is what a pattern sees.
type Subject struct {
	PVName string
	PVC    metav1.ObjectMeta
}

// missingKey is text/template's option for a label or annotation that the claim lacks.
type missingKey string

const (
	missingIsError missingKey = "missingkey=error"
	// missingIsAllowed lets a pattern test for a key with `if` or `or`. Printing one gives noValue.
	missingIsAllowed missingKey = "missingkey=default"

	noValue = "<no value>"
)

func (s Subject) render(name, pattern string, missing missingKey) (string, error) {
	parsed, err := template.New(name).Option(string(missing)).Parse(pattern)
	if err != nil {
		return "", err
	}
	out := boundedText{name: name}
	if err := parsed.Execute(&out, s); err != nil {
		return "", err
	}
	return strings.TrimSpace(out.text.String()), nil
}

// boundedText stops a template as soon as it has printed too much.
type boundedText struct {
	name string
	text strings.Builder
}

func (b *boundedText) Write(p []byte) (int, error) {
	if b.text.Len()+len(p) > maxRendered {
		return 0, fmt.Errorf("%s renders to more than %d bytes", b.name, maxRendered)
	}
	return b.text.Write(p)
}
