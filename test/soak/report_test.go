//go:build soak

package soak

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// failure is an error of one life.
type failure struct {
	life *life
	error
}

// blame ties an error to the life, if there are both.
func (l *life) blame(err error) error {
	if l == nil || err == nil {
		return err
	}
	return failure{l, err}
}

// lifeOf returns the life that had a PV or a snapshot whose name is in the text, or nil.
func (s *soak) lifeOf(text string) *life {
	for _, l := range s.lives {
		if slices.ContainsFunc(l.names, func(name string) bool { return isUnique(name) && strings.Contains(text, name) }) {
			return l
		}
	}
	return nil
}

// isUnique reports whether a name is a PV's or a snapshot's ID. Several lives may have a claim's.
func isUnique(name string) bool {
	return strings.HasPrefix(name, "pvc-") || strings.HasPrefix(name, "snapshot-")
}

func clock(t time.Time) string { return t.UTC().Format("15:04:05.0") }

// report fails the test if there is an error, and tells the story of each life that has a part in it.
func (s *soak) report(err error) {
	s.T.Helper()
	const mostStories = 10
	if err == nil {
		return
	}
	s.T.Error(err)
	if len(s.told) == 0 {
		// They tell of the syncs.
		pods, _ := s.controllers()
		for _, pod := range pods {
			if isResident(pod) {
				s.KeepLogs(&pod)
			}
		}
	}
	for _, l := range livesIn(err) {
		if !slices.Contains(s.told, l) && len(s.told) < mostStories {
			s.told = append(s.told, l)
			s.T.Logf("the plan of claim %s was %+v\n%s", l.claim, l.plan, strings.Join(s.story(l), "\n"))
		}
	}
}

func livesIn(err error) (lives []*life) {
	switch err := err.(type) { //nolint:errorlint // errors.As would stop at the first failure.
	case nil:
	case failure:
		lives = append(lives, err.life)
	case interface{ Unwrap() []error }:
		for _, part := range err.Unwrap() {
			lives = append(lives, livesIn(part)...)
		}
	default:
		lives = livesIn(errors.Unwrap(err))
	}
	return lives
}

// story returns a life's events, helper pods and first failed commands by time, and then the controllers' log lines about it.
// Other lives may have had its claim's name, and their events and helpers in its directories are part of the story.
func (s *soak) story(l *life) []string {
	const mostFailures = 5
	lines := slices.Concat(l.commandFailures[:min(len(l.commandFailures), mostFailures)], s.eventsOf(l), s.helperLines(l))
	slices.Sort(lines)
	for line := range strings.Lines(s.ControllerLogs()) {
		if s.lifeOf(line) == l {
			lines = append(lines, strings.TrimSpace(line))
		}
	}
	return lines
}

func (s *soak) eventsOf(l *life) (lines []string) {
	events, err := s.Client.CoreV1().Events("").List(s.Ctx, metav1.ListOptions{})
	if err != nil {
		return []string{err.Error()}
	}
	for _, event := range events.Items {
		object := event.InvolvedObject
		about := object.Namespace == s.Namespace && slices.Contains(l.names, object.Name) || s.lifeOf(object.Name) == l
		if routine := object.Kind == "Pod" && event.Type == "Normal"; about && !routine {
			lines = append(lines, fmt.Sprintf("%s %s %s: %s %s (%d times): %s",
				clock(event.CreationTimestamp.Time), object.Kind, object.Name, event.Type, event.Reason, event.Count, event.Message))
		}
	}
	return lines
}

func (s *soak) helperLines(l *life) (lines []string) {
	places := map[place]bool{}
	for _, h := range s.history.find(func(h helper) bool { return s.lifeOf(h.pv) == l }) {
		places[h.place] = true
	}
	helpers := s.history.find(func(h helper) bool { return places[h.place] })
	for _, h := range helpers {
		lines = append(lines, fmt.Sprintf("%s %s appeared for %s", clock(h.seen), h.name, h.place))
		if !h.deleted.IsZero() {
			lines = append(lines, fmt.Sprintf("%s a fault deleted %s", clock(h.deleted), h.name))
		}
		if !h.gone.IsZero() {
			lines = append(lines, fmt.Sprintf("%s %s went in the phase %s", clock(h.gone), h.name, h.phase))
		}
	}
	for _, gap := range s.history.allHandovers() {
		if slices.ContainsFunc(helpers, func(h helper) bool { return gap.lastRenewal.Sub(h.seen).Abs() < 2*time.Minute }) {
			lines = append(lines, fmt.Sprintf("%s there was no leader until %s", clock(gap.lastRenewal), clock(gap.takeover)))
		}
	}
	return lines
}
