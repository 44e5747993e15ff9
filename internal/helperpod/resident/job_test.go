package resident

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/podspec"
)

func TestJobStandsAsItsResidentHelperSays(t *testing.T) {
	v := volume.Volume{PV: "pvc-db", Base: "/base", Path: "/base/pvc-db"}
	described := podspec.Metadata{Action: task.Delete, Subject: v.PV, Volume: v, Steps: []podspec.Step{{Name: "check"}, {Name: "teardown"}}}
	for name, c := range map[string]struct {
		status wire.JobStatus
		want   task.State
		text   string
	}{
		"new":           {want: task.Running},
		"between steps": {status: wire.JobStatus{Exits: []wire.Exit{{}}}, want: task.Running},
		"done":          {status: wire.JobStatus{Exits: []wire.Exit{{}, {}}, Ended: true}, want: task.Succeeded},
		"failed": {
			status: wire.JobStatus{Exits: []wire.Exit{{}, {Code: 3, Message: "no"}}, Ended: true},
			want:   task.Failed, text: "teardown failed on n for /base/pvc-db (exit 3): no",
		},
		"being stopped":        {status: wire.JobStatus{Stopped: true}, want: task.Stopping},
		"exits 0 when stopped": {status: wire.JobStatus{Exits: []wire.Exit{{}, {}}, Stopped: true, Ended: true}, want: task.Failed, text: "was stopped"},
	} {
		c.status.Task = described.Encode()
		job := new(Client).newJob(&link{node: "n"}, c.status)
		got := job.Progress()
		if got.State != c.want || !strings.Contains(fmt.Sprint(got.Err), c.text) || job.Info().Occupying == c.status.Ended {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestJobThatTakesAnothersNameHasThatForgotten(t *testing.T) {
	store, l := NewStore(), &link{node: "n"}
	client := &Client{store: store}
	var seen []string
	store.Watch(func(op task.Operation, forgotten bool) { seen = append(seen, fmt.Sprint(op.ID, " ", forgotten)) })
	client.show(l, wire.Jobs{IDs: []string{"old"}, Changed: []wire.JobStatus{{ID: "old", Name: "job"}}})
	client.show(l, wire.Jobs{IDs: []string{"old", "new"}, Changed: []wire.JobStatus{{ID: "new", Name: "job"}}})
	client.show(l, wire.Jobs{})
	if want := []string{"old false", "new false", "old true", "new true"}; !slices.Equal(seen, want) {
		t.Errorf("got %q, want %q", seen, want)
	}
}
