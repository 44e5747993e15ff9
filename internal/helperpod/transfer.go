package helperpod

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/helper"
	"local-path-provisioner/internal/helperpod/pods"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

const (
	// A workload is down while its last pass waits to be introduced, so that is checked often. It costs no API call until it is due.
	introduceEvery = 100 * time.Millisecond
	progressEvery  = 2 * time.Second
)

// Transfer is the copy between a task's receiver and its sender.
type Transfer struct {
	// Sender is the task that serves this very receiver.
	Sender task.Task

	attempt  *Attempt
	receiver *pods.Helper
}

// AwaitReceiver returns the transfer of a task that has a Sender, once its helper has come as far as to wait for that.
func (a *Attempt) AwaitReceiver(ctx context.Context, started helper.Helper) (Transfer, error) {
	receiver, err := a.awaitStep(ctx, started, wire.Receive)
	if err != nil {
		return Transfer{}, err
	}
	send := *a.task.Sender
	// A sender serves one receiver, so the pod of an earlier one's is never adopted.
	send.Request.Transfer = new(*send.Request.Transfer)
	send.Request.Transfer.Round = string(receiver.UID)
	return Transfer{Sender: send, attempt: a, receiver: receiver}, nil
}

// awaitStep waits until a step that moves data runs. Such a step always has a pod.
func (a *Attempt) awaitStep(ctx context.Context, started helper.Helper, verb wire.Verb) (*pods.Helper, error) {
	pod, ok := started.(*pods.Helper)
	if !ok {
		return nil, fmt.Errorf("%s cannot run in a resident helper", verb)
	}
	// The pod as it was created is returned, since the cache drops most of its spec.
	for now := pod; now == nil || !now.Progress().Runs(verb); now, _ = a.pods.Current(pod.Name, string(pod.UID)) {
		if err := kube.Pause(ctx, introduceEvery); err != nil {
			return nil, err
		}
	}
	return pod, nil
}

// Follow tells each helper the other's public key, and then passes the sender's progress on until ctx ends.
func (t Transfer) Follow(ctx context.Context) error {
	sender, err := t.awaitSender(ctx)
	if err != nil {
		return err
	}
	if err := t.introduce(ctx, sender); err != nil {
		return err
	}
	a := t.attempt
	for told := (stage{since: time.Now()}); ; {
		progress, err := sender.TransferProgress(ctx, wire.Send)
		switch {
		case err != nil:
			// The copy goes on whether or not its log can be had.
		case a.task.OnProgress != nil:
			a.task.OnProgress(progress)
		case told.due(3*time.Second, 30*time.Second):
			told.checks++
			a.notify(a.events.Tell, events.Copying, "copying volume %s from %s to %s: %s", t.Sender.Volume.PV, sender.Spec.NodeName,
				t.receiver.Spec.NodeName, progress.Describe(humanize.IBytes))
		}
		if err := kube.Pause(ctx, progressEvery); err != nil {
			return err
		}
	}
}

func (t Transfer) awaitSender(ctx context.Context) (*pods.Helper, error) {
	for {
		sender := t.attempt.findPod(t.Sender.Action, t.Sender.Subject)
		if sender != nil && sender.Progress().Runs(wire.Send) && sender.Matches(t.Sender) && sender.Status.PodIP != "" {
			return sender, nil
		}
		if err := kube.Pause(ctx, introduceEvery); err != nil {
			return nil, err
		}
	}
}

// introduce lets the copy begin. Doing it again, as the next controller does, changes nothing.
func (t Transfer) introduce(ctx context.Context, sender *pods.Helper) error {
	ofReceiver, err := t.receiver.Announcement(ctx, wire.Receive)
	if err != nil {
		return err
	}
	ofSender, err := sender.Announcement(ctx, wire.Send)
	if err != nil {
		return err
	}
	mayBegin, api := t.attempt.guard.MayBegin, t.attempt.pods.API
	for mayBegin != nil && !mayBegin() {
		if err := kube.Pause(ctx, introduceEvery); err != nil {
			return err
		}
	}
	if err := api.SetPeer(ctx, sender.Pod, wire.Peer{Key: ofReceiver.Key}); err != nil {
		return err
	}
	address := net.JoinHostPort(sender.Status.PodIP, strconv.Itoa(cmp.Or(ofSender.Port, wire.TransferPort)))
	return api.SetPeer(ctx, t.receiver.Pod, wire.Peer{Key: ofSender.Key, Address: address})
}
