package kit

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// patience is ample for a machine whose cores are all busy. After several restarts of the API server, an informer
	// of any part of Kubernetes can back off for a minute before it finds its watch too old, and for another before it lists.
	patience     = 3 * time.Minute
	pollInterval = 250 * time.Millisecond
	// patienceVariable gives Await another limit, such as 30s for a test that is expected to fail.
	patienceVariable = "E2E_PATIENCE"
)

func poll(limit time.Duration, what string, check func() error) error {
	deadline := time.Now().Add(limit)
	for {
		err := check()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("waited %s for %s: %w", limit, what, err)
		}
		time.Sleep(pollInterval)
	}
}

// Await repeats check until it returns nil. If it never does, its last error ends the test.
func (e *Env) Await(what string, check func() error) {
	e.T.Helper()
	limit := patience
	if text := os.Getenv(patienceVariable); text != "" {
		var err error
		limit, err = time.ParseDuration(text)
		e.Must(err)
	}
	e.AwaitWithin(limit, what, check)
}

// AwaitWithin is Await with another time limit.
func (e *Env) AwaitWithin(limit time.Duration, what string, check func() error) {
	e.T.Helper()
	e.Must(poll(limit, what, check))
}

// Holds ends the test unless check returns nil for the whole period.
func (e *Env) Holds(period time.Duration, what string, check func() error) {
	e.T.Helper()
	for end := time.Now().Add(period); time.Now().Before(end); time.Sleep(pollInterval) {
		if err := check(); err != nil {
			e.T.Fatalf("%s did not hold: %v", what, err)
		}
	}
}

// Expect turns a condition into the result of a check. The message says what was seen.
func Expect(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// Gone turns the result of a Get into that of a check that the object no longer exists.
func Gone(_ any, err error) error {
	switch {
	case apierrors.IsNotFound(err):
		return nil
	case err == nil:
		return errors.New("it still exists")
	}
	return err
}

// Events returns the events of the object with this name: a claim, pod or ConfigMap of the test, a PV or a class.
func (e *Env) Events(name string) []corev1.Event {
	e.T.Helper()
	var events []corev1.Event
	for _, namespace := range []string{e.Namespace, e.System, metav1.NamespaceDefault} {
		list, err := e.Client.CoreV1().Events(namespace).List(e.Ctx, metav1.ListOptions{FieldSelector: "involvedObject.name=" + name})
		e.Must(err)
		events = append(events, list.Items...)
	}
	return events
}

// AwaitEvent awaits an event of the named object whose "Type Reason: message" holds all the texts.
func (e *Env) AwaitEvent(name string, texts ...string) corev1.Event {
	e.T.Helper()
	var found corev1.Event
	e.Await(fmt.Sprintf("an event on %s with %q", name, texts), func() error {
		var seen []string
		for _, found = range e.Events(name) {
			if holdsAll(describe(&found), texts) {
				return nil
			}
			seen = append(seen, describe(&found))
		}
		return fmt.Errorf("saw %q", seen)
	})
	return found
}

func describe(event *corev1.Event) string {
	return fmt.Sprintf("%s %s: %s", event.Type, event.Reason, event.Message)
}

func holdsAll(text string, parts []string) bool {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return false
		}
	}
	return true
}
