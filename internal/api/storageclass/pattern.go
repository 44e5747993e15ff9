package storageclass

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"text/template"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Subject is what a pattern sees.
type Subject struct {
	PVName string
	PVC    metav1.ObjectMeta
}

// subjectFields is a Subject without its methods, through which a pattern could render further patterns.
type subjectFields Subject

// rendering is one run of one pattern.
type rendering struct {
	text  strings.Builder
	funcs template.FuncMap
	// steps and depth say how much of the limits is used.
	steps, depth int
	// blanks describes, by address, the values that come from a missing or empty label or annotation.
	blanks map[any]blank
	// lastBlank names the latest key that was missing or empty.
	lastBlank string
	gaps      []gap
	// values are the parts of text that actions printed, as start and end. The rest is the pattern's own.
	values [][2]int
}

// refusalError says which of our rules a pattern broke. It reads on from the pattern's name.
type refusalError string

func (e refusalError) Error() string { return string(e) }

func refusef(format string, args ...any) error { return refusalError(fmt.Sprintf(format, args...)) }

// hookCalls matches what instrumenting adds to the text that the template package quotes in its errors.
var hookCalls = regexp.MustCompile(` \| _hook\d+`)

func (s Subject) render(name, pattern string) (*rendering, error) {
	if len(pattern) > maxPattern {
		return nil, fmt.Errorf("%s is longer than %d bytes", name, maxPattern)
	}
	parsed, err := template.New(name).Parse(pattern)
	if err != nil {
		return nil, err
	}
	r := &rendering{blanks: map[any]blank{}, lastBlank: "one of its actions"}
	r.funcs = r.builtins()
	for _, defined := range parsed.Templates() {
		r.instrumentList(defined.Root)
	}
	err = parsed.Funcs(r.funcs).Execute(r, subjectFields(s))
	if refusal, ok := errors.AsType[refusalError](err); ok {
		return nil, fmt.Errorf("%s %w", name, refusal)
	}
	if err != nil {
		return nil, fmt.Errorf("%.1000s", hookCalls.ReplaceAllString(err.Error(), ""))
	}
	return r, nil
}

func (r *rendering) result() string { return strings.TrimSpace(r.text.String()) }
