//go:build failover

package failoverbench

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"local-path-provisioner/test/kit"
)

func TestIdleStandbys(t *testing.T) {
	s := newSite(t)
	s.fillIdleVolumes()
	helpers := map[string]func() kit.Usage{"source": s.helperOn(s.source), "standby": s.helperOn(s.standby)}
	before, writes, begun := map[string]kit.Usage{}, s.writes(), time.Now()
	for role, usage := range helpers {
		before[role] = usage()
	}
	time.Sleep(*idle)

	for _, role := range []string{"source", "standby"} {
		after := helpers[role]()
		used, workingSet := millicores(before[role], after, time.Since(begun)), float64(after.WorkingSet)/mebibyte
		t.Logf("the %s's helper, with %d idle standbys: a working set of %.1f MiB, an RSS of %.1f MiB, and %.1f millicores", role, *standbys, workingSet, float64(after.RSS)/mebibyte, used)
		if workingSet > mostHelperMiB || used > mostMillicores {
			t.Errorf("the targets are %d MiB and %d millicores", mostHelperMiB, mostMillicores)
		}
	}
	writes = s.writes() - writes
	if t.Logf("writes to the API server in %s: %.0f", *idle, writes); writes > 0 {
		t.Error("the target is none")
	}
	// Helpers that have stopped syncing would cost nothing either.
	for i := range *standbys {
		if age := time.Since(s.StandbyInstant(s.AwaitStandby(idleClaim(i)))); age > 3**interval {
			t.Errorf("the standby of %s is %s old", idleClaim(i), age)
		}
	}
}

func idleClaim(i int) string { return "idle-" + strconv.Itoa(i) }

// fillIdleVolumes returns once each has 100 small files, which its standby has too, and its claim has been told so.
func (s *site) fillIdleVolumes() {
	for i := range *standbys {
		s.CreateClaim(idleClaim(i), kit.On(s.source), kit.WithStandby(interval.String()))
	}
	for i := range *standbys {
		dir := kit.DirOf(s.AwaitBound(idleClaim(i)))
		for file := range 100 {
			s.WriteFile(s.source, fmt.Sprintf("%s/%d/%d", dir, file/10, file), strings.Repeat("x", 4096))
		}
	}
	filled := time.Now()
	for i := range *standbys {
		s.Await("a sync of "+idleClaim(i), func() error {
			found := s.AwaitStandby(idleClaim(i))
			return kit.Expect(s.StandbyInstant(found).After(filled) && !s.HasJournal(found), "there has been none")
		})
		s.AwaitEvent(idleClaim(i), "StandbyReady")
	}
}

// writes counts the controller's. A helper has no credentials.
func (s *site) writes() (count float64) {
	metrics := s.Metrics()
	for _, method := range []string{"POST", "PUT", "PATCH", "DELETE"} {
		count += metrics.Sum("local_path_api_requests_total", "method="+method)
	}
	if count == 0 {
		s.T.Fatal("the controller's metrics count no writes at all")
	}
	return count
}
