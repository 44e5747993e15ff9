//go:build failover

package failover

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/standby"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/events"
	"local-path-provisioner/test/kit"
)

// site is an install with both databases, which go back and forth between the last two nodes.
type site struct {
	*kit.Env
	databases       []*database
	source, standby string

	// synced has, for each database, an instant that its standby is known to hold for good.
	synced map[*database]time.Time
	// announced has the FailedOver events that have been accounted for.
	announced map[string]bool
	// laps say where the time of a round has gone, up to lapped.
	laps   []string
	lapped time.Time
}

func (s *site) lap(step string) {
	s.laps = append(s.laps, fmt.Sprintf("%s %.1f", step, time.Since(s.lapped).Seconds()))
	s.lapped = time.Now()
}

// timed runs a round, and logs the seconds of its steps.
func (s *site) timed(round func()) {
	begun := time.Now()
	s.laps, s.lapped = nil, begun
	round()
	s.T.Logf("    %.1f s: %s", time.Since(begun).Seconds(), strings.Join(s.laps, ", "))
}

// setup is what differs between sites.
type setup struct {
	// filesystems has that of the first source's disk, and that of the first standby's.
	filesystems [2]kit.Filesystem
	// helperMode is "resident" as a rule, since a round then starts a dozen pods fewer.
	helperMode string
}

func (s setup) String() string {
	return fmt.Sprintf("%s and %s in %s mode", s.filesystems[0], s.filesystems[1], s.helperMode)
}

func newSite(t *testing.T, with setup) *site {
	t.Helper()
	e, nodes := kit.Exclusive(t), kit.Nodes()
	s := &site{
		Env: e, databases: newDatabases(e), source: nodes[len(nodes)-1], standby: nodes[len(nodes)-2],
		synced: map[*database]time.Time{}, announced: map[string]bool{},
	}
	e.AttachDisk(s.source, e.Base, with.filesystems[0], "400M")
	e.AttachDisk(s.standby, e.Base, with.filesystems[1], "400M")
	e.InstallWithStandby(kit.WithoutLeaderElection(), kit.WithEnv("HELPER_MODE", with.helperMode))
	for _, d := range s.databases {
		d.create(s.source, s.standby)
	}
	// Only the pods say which nodes may have a standby.
	for _, d := range s.databases {
		d.awaitStart(s.source)
	}
	s.annotate(standby.AnnInterval, "1s")
	s.awaitSyncs(time.Now())
	return s
}

func (s *site) annotate(key, value string) {
	s.T.Helper()
	for _, d := range s.databases {
		for _, claim := range d.claims {
			s.AnnotateClaim(claim, map[string]string{key: value})
		}
	}
}

// controlFrom puts the controller on a node that the next fault spares, unless it has a node of its own.
func (s *site) controlFrom(node string) {
	s.T.Helper()
	if len(kit.Nodes()) == 2 {
		s.MoveController(node)
		s.lap("controller")
	}
}

// standbysOf returns one for each claim.
func (s *site) standbysOf(d *database) (standbys []volume.Standby) {
	s.T.Helper()
	for _, claim := range d.claims {
		found := s.AwaitStandby(claim)
		if found.Copy.Node.Name != s.standby {
			s.T.Fatalf("the standby of claim %s is at %s, and was to be on %s", claim, found.Copy.Where(), s.standby)
		}
		standbys = append(standbys, found)
	}
	return standbys
}

// awaitSyncs returns once every standby holds an instant after that time.
func (s *site) awaitSyncs(since time.Time) {
	s.T.Helper()
	for _, d := range s.databases {
		s.Await("a sync of "+d.engine, func() error {
			standbys := s.standbysOf(d)
			s.noteSynced(d, standbys)
			grouped := standbys[0].Group == standbys[len(standbys)-1].Group
			return kit.Expect(grouped && s.synced[d].After(since), "its standbys are as of %s, and one group: %t", s.synced[d], grouped)
		})
	}
}

// noteSynced looks at the standby's disk. A sync has been made durable by the time that its journal goes.
func (s *site) noteSynced(d *database, standbys []volume.Standby) {
	var instants []time.Time
	for _, member := range standbys {
		instants = append(instants, s.StandbyInstant(member))
	}
	if oldest := slices.MinFunc(instants, time.Time.Compare); oldest.After(s.synced[d]) && !slices.ContainsFunc(standbys, s.HasJournal) {
		s.synced[d] = oldest
	}
}

// command runs `failover` for the source's node. It may be called from another goroutine.
func (s *site) command() error {
	ctx, cancel := context.WithTimeout(s.Ctx, 2*time.Minute)
	defer cancel()
	command := exec.CommandContext(ctx, kit.Binary(), "failover", s.source, "--yes", "--provisioner-name", s.Provisioner)
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}

// failOverByHand repeats the command as an admin would, since the standby's helper may still be starting.
func (s *site) failOverByHand() {
	s.T.Helper()
	s.Await("the failover command to succeed", func() error {
		err := s.command()
		if err != nil {
			s.T.Logf("the command has failed with %s", lastLine(err.Error()))
		}
		return err
	})
}

func lastLine(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return lines[len(lines)-1]
}

// nodeOf returns the node that a claim's PV names, or "" while that is being replaced.
func (s *site) nodeOf(claim string) string {
	pv, err := s.Client.CoreV1().PersistentVolumes().Get(s.Ctx, s.Claim(claim).Spec.VolumeName, metav1.GetOptions{})
	if err != nil {
		return ""
	}
	return kit.NodeOf(pv)
}

// newFailovers returns a claim's FailedOver events that have not been accounted for.
func (s *site) newFailovers(claim string) []corev1.Event {
	return slices.DeleteFunc(s.Events(claim), func(event corev1.Event) bool { return event.Reason != events.FailedOver || s.announced[event.Name] })
}

// announcement is what a FailedOver event says.
type announcement struct {
	atMost time.Duration
	after  time.Time
}

var lossInEvent = regexp.MustCompile(`at most (\d+) seconds? .*? after (\d[\dT:-]+Z)`)

func (s *site) awaitAnnouncement(d *database) (said announcement) {
	s.T.Helper()
	for _, claim := range d.claims {
		var found []corev1.Event
		s.Await("the FailedOver event of claim "+claim, func() error {
			found = s.newFailovers(claim)
			return kit.Expect(len(found) > 0, "there is none")
		})
		s.announced[found[0].Name] = true
		figures := lossInEvent.FindStringSubmatch(found[0].Message)
		if len(found) > 1 || figures == nil {
			s.T.Fatalf("want one event that says what claim %s has lost, got %d, such as %q", claim, len(found), found[0].Message)
		}
		seconds, errSeconds := strconv.Atoi(figures[1])
		after, errAfter := time.Parse(time.RFC3339, figures[2])
		s.Must(errors.Join(errSeconds, errAfter))
		said = announcement{time.Duration(seconds) * time.Second, after}
	}
	return said
}

// departure is a database's failover, of which the old node has still to learn.
type departure struct {
	*database
	said announcement
	// oldWriter and oldCgroups are those of the start that was left behind.
	oldWriter  string
	oldCgroups kit.Cgroups
	// rows is what the standby had.
	rows int
}

// awaitFailover returns once the claims are on the standby's node, which thereby becomes the source.
func (s *site) awaitFailover() (departures []*departure) {
	s.T.Helper()
	for _, d := range s.databases {
		departures = append(departures, &departure{database: d, said: s.awaitAnnouncement(d), oldWriter: d.writer(), oldCgroups: d.cgroups})
	}
	s.source, s.standby = s.standby, s.source
	s.lap("failover")
	return departures
}

// awaitRecoveries requires all that was acknowledged before the instant that the event names, or that the standby was seen to hold.
func (s *site) awaitRecoveries(departures []*departure) {
	s.T.Helper()
	for _, d := range departures {
		d.rows = d.awaitRecovery(s.source)
		lost, synced := d.logOf(d.oldWriter).lostBy(d.rows), s.synced[d.database]
		if len(lost) > 0 && (lost[0].at.Before(d.said.after) || lost[0].at.Before(synced)) {
			s.T.Fatalf("%s has lost row %d, which was acknowledged at %s; the event says that only writes after %s are lost, and the standby had been synced at %s",
				d.engine, lost[0].n, lost[0].at, d.said.after, synced)
		}
	}
	s.lap("recovery")
}

// lost returns the number of acknowledged commits that the standby lacked, and the time from the first of them to the last.
func (d *departure) lost() (commits int, span time.Duration) {
	d.T.Helper()
	lost := d.logOf(d.oldWriter).lostBy(d.rows)
	if len(lost) == 0 {
		return 0, 0
	}
	return len(lost), lost[len(lost)-1].at.Sub(lost[0].at)
}

// awaitReturn follows the old node's coming back. It must get a standby, start no pod, and keep every commit that it has acknowledged.
func (s *site) awaitReturn(departures []*departure) {
	s.T.Helper()
	returned := time.Now()
	for _, d := range departures {
		s.Await("the old pod of "+d.engine+" to end", func() error { return kit.Expect(d.oldCgroups.Gone(), "it has not") })
	}
	for _, d := range departures {
		s.standbysOf(d.database)
	}
	s.lap("new standby")
	// A standby is filled from the retired copy, so that must stay until then.
	s.awaitSyncs(returned)
	s.lap("first sync")
	for _, d := range departures {
		s.checkAndPurgeRetired(d)
		d.wantRunning()
	}
	s.lap("retired copies")
}

func (s *site) checkAndPurgeRetired(d *departure) {
	s.T.Helper()
	var dirs []string
	for _, claim := range d.claims {
		pattern := path.Join(s.Base, ".archive", volume.RetiredPVName(s.Claim(claim).Spec.VolumeName, "*"))
		found, err := filepath.Glob(s.NodePath(s.standby, pattern))
		if err != nil || len(found) != 1 {
			s.T.Fatalf("want one retired copy of claim %s on %s, got %q (%v)", claim, s.standby, found, err)
		}
		dirs = append(dirs, found[0])
	}
	written := d.logOf(d.oldWriter)
	retired, output := d.recoverCopy(dirs)
	if err := checkPrefix(retired, d.oldWriter, written); err != nil {
		s.T.Fatalf("the retired copy of %s on %s: %v\n%s", d.engine, s.standby, err, output)
	}
	if retired.rows() < written.acknowledged() {
		s.T.Fatalf("the retired copy of %s on %s has %d of %d acknowledged commits", d.engine, s.standby, retired.rows(), written.acknowledged())
	}
	for _, dir := range dirs {
		s.Must(os.RemoveAll(dir))
		s.Must(os.RemoveAll(s.NodePath(s.standby, path.Join(s.Base, wire.MetadataDir, ".archive", path.Base(dir)))))
	}
	// Otherwise the node's next power cut could bring them back.
	s.OnNode(s.standby, `sync -f "$1"`, s.Base)
}

// wantUndisturbed ends the test if anything has failed over, or a database has stopped.
func (s *site) wantUndisturbed() {
	s.T.Helper()
	for _, d := range s.databases {
		for _, claim := range d.claims {
			if node, told := s.nodeOf(claim), s.newFailovers(claim); node != s.source || len(told) > 0 {
				s.T.Fatalf("claim %s was to stay on %s; it is on %q, and has %d new FailedOver events", claim, s.source, node, len(told))
			}
		}
		d.wantRunning()
	}
}

// finish has each database read its volumes afresh, as only the next failover would have had it do.
func (s *site) finish() {
	s.T.Helper()
	s.wantUndisturbed()
	for _, d := range s.databases {
		s.Must(s.Client.CoreV1().Pods(s.Namespace).Delete(s.Ctx, d.pod(), metav1.DeleteOptions{}))
	}
	for _, d := range s.databases {
		d.awaitLosslessRecovery(s.source)
	}
}
