package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
)

// moveFlags are those that move and evacuate share.
type moveFlags struct {
	yes, noEvict, dryRun, purgeSource, verify bool
	bandwidth                                 string
	// given tells a flag on the command line from its default.
	given func(flag string) bool
}

func (f *moveFlags) define(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&f.yes, "yes", "y", false, "evict pods without asking")
	cmd.Flags().BoolVar(&f.noEvict, "no-evict", false, "wait for the pods to end, and evict none")
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "check and print the plan, and change nothing")
	cmd.Flags().BoolVar(&f.purgeSource, "purge-source", false, "remove each old directory after the switch, in place of keeping it for a day")
	cmd.Flags().BoolVar(&f.verify, "verify", false, "compare all data once the pods have stopped, and not only what has changed; they are then down for longer")
	cmd.Flags().StringVar(&f.bandwidth, "bandwidth", "", `the most bytes a second for each move while its workload runs, such as 50Mi; "" is no limit`)
	f.given = cmd.Flags().Changed
}

func (f moveFlags) request() (move.Request, error) {
	request := move.Request{NoEvict: f.noEvict, PurgeSource: f.purgeSource, Verify: f.verify}
	if f.bandwidth == "" {
		return request, nil
	}
	quantity, err := resource.ParseQuantity(f.bandwidth)
	if err == nil {
		request.Bandwidth, err = volume.Bytes(quantity)
	}
	// 50m is a twentieth of a byte.
	if err != nil || request.Bandwidth < 1<<10 {
		return request, fmt.Errorf("--bandwidth %q is not a number of bytes a second from 1Ki up, such as 50Mi or 50M", f.bandwidth)
	}
	return request, nil
}

// over returns an earlier request with the flags that were given. The other options stay as they are.
func (f moveFlags) over(earlier move.Request) (move.Request, error) {
	flags, err := f.request()
	if f.given("no-evict") {
		earlier.NoEvict = flags.NoEvict
	}
	if f.given("bandwidth") {
		earlier.Bandwidth = flags.Bandwidth
	}
	if f.given("purge-source") {
		earlier.PurgeSource = flags.PurgeSource
	}
	if f.given("verify") {
		earlier.Verify = flags.Verify
	}
	return earlier, err
}

func (t *tracked) describeOptions(r move.Request) string {
	pods, rate, source := "evicts pods", "has no bandwidth limit", "keeps the old directory for a day"
	if r.NoEvict {
		pods = "evicts no pod"
	}
	if r.Bandwidth > 0 {
		rate = "copies at most " + size(r.Bandwidth) + " a second"
	}
	if t.ToStandby {
		source = "keeps the old directory as the standby"
	}
	if r.PurgeSource {
		source = "removes the old directory after the switch"
	}
	if r.Verify {
		rate += ", compares all data in its last pass"
	}
	return fmt.Sprintf("it %s, %s, and %s", pods, rate, source)
}

// changeOptions gives the flags on the command line to moves that were asked for before. They keep what they have copied.
func (s *session) changeOptions(ctx context.Context, moves []*tracked, f moveFlags) error {
	for _, t := range moves {
		want, err := f.over(t.Request)
		switch {
		case err != nil:
			return err
		case t.Options() == want.Options():
			continue
		case t.RollsBack() && want.Options() != (move.Options{NoEvict: want.NoEvict}):
			return fmt.Errorf("%s: of the options, only --no-evict goes with a rollback", t.label())
		case want.PurgeSource && (t.DataIsThere || t.Promote):
			return fmt.Errorf("%s: --purge-source goes only with a move that copies the data", t.label())
		case want.Verify && (t.DataIsThere || t.Promote):
			return fmt.Errorf("%s: --verify goes only with a move that copies the data", t.label())
		case want.Verify && t.ToStandby:
			return fmt.Errorf("%s: --verify does not go with a switch-over to a standby", t.label())
		case f.dryRun:
			s.say("%s: the move would take the new options: %s", t.label(), t.describeOptions(want))
			continue
		}
		if t.NoEvict && !want.NoEvict && !f.yes && !s.confirm(ctx, fmt.Sprintf("The pods that use %s are evicted once the data is copied.", t.label())) {
			return errors.New("the move goes on as it was")
		}
		if err := s.sendOptions(ctx, t, want); err != nil {
			return fmt.Errorf("%s: %w", t.label(), err)
		}
	}
	return nil
}

// sendOptions returns once the move's record has the options, or it is too late for them.
func (s *session) sendOptions(ctx context.Context, t *tracked, want move.Request) error {
	if !t.begun {
		if err := s.annotateRequest(ctx, t.pv, move.Encode(want)); err != nil {
			return err
		}
		s.say("%s: the request has the new options: %s", t.label(), t.describeOptions(want))
		return nil
	}
	request := want
	request.Path, request.With = "", nil
	var sentTo *corev1.PersistentVolume
	err := admin.Poll(ctx, func(ctx context.Context) (bool, error) {
		if err := t.refresh(ctx, s); err != nil {
			return false, err
		}
		if t.Options() == want.Options() || t.ending() {
			return true, nil
		}
		// The move replaces the PV now and then, and the next one lacks the request.
		pv, err := s.Client.CoreV1().PersistentVolumes().Get(ctx, t.pv, metav1.GetOptions{})
		if err != nil || sentTo != nil && sentTo.UID == pv.UID {
			return false, kube.IgnoreNotFound(err)
		}
		sentTo = pv
		return false, kube.IgnoreNotFound(s.annotateRequest(ctx, t.pv, move.Encode(request)))
	})
	switch {
	case wait.Interrupted(err):
		return errors.New("the controller has not taken the new options yet, and the move goes on; is the controller running, and as new as this command?")
	case err != nil:
		return err
	case t.Options() == want.Options():
		s.say("%s: the move has the new options, and keeps its copy: %s", t.label(), t.describeOptions(want))
	default:
		s.Note("%s: the move is at its end, so the new options come too late", t.label())
	}
	return nil
}

func (t *tracked) ending() bool {
	return t.result != nil || slices.Contains([]move.Phase{move.Promoting, move.Switching, move.Undoing}, t.Phase)
}
