// Package events names the events that the controller raises, and records them.
package events

import (
	"context"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/tools/reference"
)

// Reasons that Kubernetes or the provisioner library also use.
const (
	ProvisioningFailed     = "ProvisioningFailed"
	VolumeFailedDelete     = "VolumeFailedDelete"
	VolumeResizeFailed     = "VolumeResizeFailed"
	VolumeResizeSuccessful = "VolumeResizeSuccessful"
)

// Reasons of our own.
const (
	ClaimRecreated    = "ClaimRecreated"
	CloneWaiting      = "CloneWaiting"
	AttributesDropped = "AttributesDropped"
	CopyKept          = "CopyKept"
	DisksAhead        = "DisksAhead"
	VolumeMissing     = "VolumeMissing"
	VolumeFound       = "VolumeFound"
	ConfigRejected    = "ConfigRejected"
	Copied            = "Copied"
	InconsistentCopy  = "InconsistentCopy"
	Copying           = "Copying"
	DataNotWiped      = "DataNotWiped"
	FailedOver        = "FailedOver"
	FailoverHeld      = "FailoverHeld"
	HelperFallback    = "HelperFallback"
	HelperSlow        = "HelperSlow"
	IgnoredParameter  = "IgnoredParameter"
	LargerThanFree    = "LargerThanFreeSpace"
	LimitNotCleared   = "LimitNotCleared"
	MetadataOutdated  = "MetadataOutdated"
	MoveCancelled     = "MoveCancelled"
	MoveDelayed       = "MoveDelayed"
	MoveFailed        = "MoveFailed"
	MoveRefused       = "MoveRefused"
	MoveUnchecked     = "MoveUnchecked"
	MoveWillWait      = "MoveWillWait"
	Moved             = "Moved"
	Moving            = "Moving"
	NodeLost          = "NodeLost"
	NotRolledBack     = "NotRolledBack"
	Queued            = "Queued"
	RolledBack        = "RolledBack"
	SnapshotDelayed   = "SnapshotDelayed"
	SnapshotFailed    = "SnapshotFailed"
	SnapshotTaken     = "SnapshotTaken"
	StandbyFailed     = "StandbyFailed"
	StandbyReady      = "StandbyReady"
	StandbyRemoved    = "StandbyRemoved"
	StandbyStale      = "StandbyStale"
	VolumeArchived    = "VolumeArchived"
	VolumeNearlyFull  = "VolumeNearlyFull"
)

// Sink takes events. client-go's recorder is one.
type Sink interface {
	Event(object runtime.Object, eventType, reason, message string)
}

// Recorder raises events, and logs each.
type Recorder struct {
	sink Sink
	log  logrus.FieldLogger
}

// Start returns a recorder that sends events until ctx ends.
func Start(ctx context.Context, client kubernetes.Interface, component string, log logrus.FieldLogger) Recorder {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(record.CorrelatorOptions{
		// By default an object's allowance is shared, so one repeated message would hide a later, different one.
		SpamKeyFunc: func(event *corev1.Event) string { return string(event.InvolvedObject.UID) + event.Message },
		KeyFunc:     similarity,
	}))
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: client.CoreV1().Events("")})
	return To(broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: component}), log)
}

// similarity says which events may be combined once there are many. A later one then overwrites the message, so none that tells of a loss is.
func similarity(event *corev1.Event) (group, message string) {
	group, message = record.EventAggregatorByReasonFunc(event)
	if event.Reason == FailedOver || event.Reason == DataNotWiped {
		group += message
	}
	return group, message
}

// To returns a recorder that hands events to sink.
func To(sink Sink, log logrus.FieldLogger) Recorder {
	return Recorder{sink: sink, log: log}
}

// Warn raises a Warning.
func (r Recorder) Warn(object runtime.Object, reason, message string) {
	r.sink.Event(object, corev1.EventTypeWarning, reason, message)
	r.about(object, reason).Warn(message)
}

// Tell raises a Normal event.
func (r Recorder) Tell(object runtime.Object, reason, message string) {
	r.sink.Event(object, corev1.EventTypeNormal, reason, message)
	r.about(object, reason).Info(message)
}

func (r Recorder) about(object runtime.Object, reason string) logrus.FieldLogger {
	fields := logrus.Fields{"reason": reason}
	if ref, err := reference.GetReference(scheme.Scheme, object); err == nil {
		fields["kind"], fields["name"] = ref.Kind, ref.Name
		if ref.Namespace != "" {
			fields["namespace"] = ref.Namespace
		}
	}
	return r.log.WithFields(fields)
}
