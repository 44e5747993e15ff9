package helperpod

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

const (
	// A workload is down while its last pass waits to be introduced, so that is looked at often. It costs no API call until it is due.
	introduceEvery = 100 * time.Millisecond
	progressEvery  = 2 * time.Second
	// introduceWithin bounds the time for which the logs of two running helpers may be out of reach.
	introduceWithin = 30 * time.Second
	// receiverFirst is how long a sender's failure waits for the receiver's, which knows more of the cause.
	receiverFirst = 5 * time.Second
)

// AwaitTransfer is Await for a task that has a Sender. It runs that too, and tells each helper the other's public key.
func (a *Attempt) AwaitTransfer(ctx context.Context, receiver *Helper) error {
	receiving, fail := context.WithCancelCause(ctx)
	var sending sync.WaitGroup
	sending.Go(func() {
		if err := a.supply(receiving, receiver); err != nil && kube.Pause(receiving, receiverFirst) == nil {
			fail(err)
		}
	})
	err := a.Await(receiving, receiver)
	if err != nil && receiving.Err() != nil {
		err = context.Cause(receiving)
	}
	fail(nil)
	sending.Wait()
	return err
}

func runs(helper *Helper, verb wire.Verb) bool {
	if helper == nil {
		return false
	}
	status := helper.Progress()
	return status.State == task.Running && status.Step.Name == string(verb)
}

func (a *Attempt) awaitStep(ctx context.Context, helper *Helper, verb wire.Verb) (err error) {
	for now := helper; err == nil && !runs(now, verb); now, _ = a.current(helper.Pod) {
		err = kube.Pause(ctx, introduceEvery)
	}
	return err
}

// supply runs the sender, once the receiver has come as far as to wait for it.
func (a *Attempt) supply(ctx context.Context, receiver *Helper) error {
	if err := a.awaitStep(ctx, receiver, wire.Receive); err != nil {
		return err
	}
	send := *a.task.Sender
	// A sender serves one receiver, so the pod of an earlier one's is never adopted.
	send.Request.Transfer = new(*send.Request.Transfer)
	send.Request.Transfer.Round = string(receiver.UID)

	ctx, end := context.WithCancelCause(ctx)
	var following sync.WaitGroup
	following.Go(func() { end(a.follow(ctx, receiver, send)) })
	_, err := a.runner.Run(ctx, send, nil)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	end(nil)
	following.Wait()
	return err
}

// follow introduces the two helpers, and then passes the sender's progress on until ctx ends.
func (a *Attempt) follow(ctx context.Context, receiver *Helper, send task.Task) error {
	sender, err := a.introduce(ctx, receiver, send)
	for told := (stage{since: time.Now()}); err == nil; err = kube.Pause(ctx, progressEvery) {
		progress, err := a.pods.progress(ctx, sender, wire.Send)
		switch {
		case err != nil:
			// The copy goes on whether or not its log can be had.
		case a.guard.Progress != nil:
			a.guard.Progress(progress)
		case told.elapsed(3*time.Second, 30*time.Second):
			a.notify(a.events.Tell, events.Copying, "copying volume %s from %s to %s: %s", send.Volume.PV, sender.Spec.NodeName,
				receiver.Spec.NodeName, progress.Describe(humanize.IBytes))
		}
	}
	return err
}

// introduce returns the sender. Doing it again, as the next controller does, changes nothing.
func (a *Attempt) introduce(ctx context.Context, receiver *Helper, send task.Task) (*Helper, error) {
	sender := a.find(send.Action, send.Subject)
	for ; !runs(sender, wire.Send) || !sender.Matches(send) || sender.Status.PodIP == ""; sender = a.find(send.Action, send.Subject) {
		if err := kube.Pause(ctx, introduceEvery); err != nil {
			return nil, err
		}
	}
	ofReceiver, err := a.pods.announcement(ctx, receiver, wire.Receive)
	if err != nil {
		return nil, err
	}
	ofSender, err := a.pods.announcement(ctx, sender, wire.Send)
	if err != nil {
		return nil, err
	}
	for a.guard.MayBegin != nil && !a.guard.MayBegin() {
		if err := kube.Pause(ctx, introduceEvery); err != nil {
			return nil, err
		}
	}
	if err := a.pods.setPeer(ctx, sender.Pod, wire.Peer{Key: ofReceiver.Key}); err != nil {
		return nil, err
	}
	address := net.JoinHostPort(sender.Status.PodIP, strconv.Itoa(cmp.Or(ofSender.Port, wire.TransferPort)))
	return sender, a.pods.setPeer(ctx, receiver.Pod, wire.Peer{Key: ofSender.Key, Address: address})
}

// streamPort returns where an export or an import listens. Only a helper that shares its node's network can need a spare
// port, so only then is the log read.
func (p Pods) streamPort(ctx context.Context, helper *Helper, verb wire.Verb) int {
	if !helper.Spec.HostNetwork {
		return wire.TransferPort
	}
	progress, _ := p.progress(ctx, helper, verb) // A helper that has the usual port prints nothing.
	return cmp.Or(progress.Port, wire.TransferPort)
}

// announcement waits for the first progress that a helper prints, which has its key and its port.
func (p Pods) announcement(ctx context.Context, helper *Helper, verb wire.Verb) (wire.Progress, error) {
	for since := time.Now(); ; {
		progress, err := p.progress(ctx, helper, verb)
		if err == nil || time.Since(since) > introduceWithin {
			return progress, err
		}
		if err := kube.Pause(ctx, 5*introduceEvery); err != nil {
			return progress, err
		}
	}
}

func (p Pods) progress(ctx context.Context, helper *Helper, verb wire.Verb) (progress wire.Progress, err error) {
	output, err := p.Tail(ctx, helper.Pod, Step{Container: containerOf(verb)})
	if err != nil {
		return progress, err
	}
	if err := json.Unmarshal([]byte(wire.LastWith(output, wire.TransferPrefix)), &progress); err != nil {
		return progress, fmt.Errorf("helper pod %s has printed no key: %w", helper.Name, err)
	}
	return progress, nil
}
