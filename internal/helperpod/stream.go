package helperpod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
)

const (
	// listenWithin is how long a step that runs may take to open its port.
	listenWithin = 30 * time.Second
	// stopWithin is how long a stream gets to notice that its helper has failed. One that waits for its input never does.
	stopWithin = 2 * time.Second
)

// AwaitStream is Await for a task whose last step talks to the guard's Stream.
func (a *Attempt) AwaitStream(ctx context.Context, helper *Helper) error {
	streaming, hangUp := context.WithCancel(ctx)
	defer hangUp()
	awaiting, abandon := context.WithCancel(ctx)
	defer abandon()
	streamed := make(chan error, 1)
	go func() {
		connected, err := a.stream(streaming, helper)
		if streamed <- err; !connected {
			abandon()
		}
	}()
	helperErr := a.Await(awaiting, helper)
	if helperErr == nil {
		return <-streamed
	}
	hangUp()
	select {
	case err := <-streamed:
		// A stream that is cut short or called off, or whose pod has gone, only echoes the helper's failure.
		echoes := errors.Is(err, wire.ErrCutShort) || errors.Is(err, context.Canceled) || errors.Is(helperErr, task.ErrDeleted)
		if err != nil && !echoes {
			return err
		}
	case <-time.After(stopWithin):
	}
	return helperErr
}

// stream hangs up when it ends, which also ends the helper.
func (a *Attempt) stream(ctx context.Context, helper *Helper) (connected bool, err error) {
	verb := a.task.Steps[len(a.task.Steps)-1].Verb
	if err := a.awaitStep(ctx, helper, verb); err != nil {
		return false, err
	}
	for since := time.Now(); ; {
		connected, err = a.connect(ctx, helper.Pod, a.pods.streamPort(ctx, helper, verb))
		if connected {
			return true, err
		}
		if apierrors.IsForbidden(err) || time.Since(since) > listenWithin {
			return false, fmt.Errorf("cannot forward a port to helper pod %s: %w", helper.Name, err)
		}
		if err := kube.Pause(ctx, introduceEvery); err != nil {
			return false, err
		}
	}
}

func (a *Attempt) connect(ctx context.Context, pod *corev1.Pod, port int) (connected bool, err error) {
	conn, err := forward(a.Access, pod)
	if err != nil {
		return false, err
	}
	// Closing writes to the connection, which may hang.
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = conn.Close() })

	headers := http.Header{}
	headers.Set(corev1.PortHeader, strconv.Itoa(port))
	headers.Set(corev1.PortForwardRequestIDHeader, "0")
	headers.Set(corev1.StreamType, corev1.StreamTypeError)
	complaints, err := conn.CreateStream(headers)
	if err != nil {
		return false, err
	}
	complaint := make(chan []byte, 1)
	go func() {
		text, _ := io.ReadAll(complaints)
		if complaint <- text; len(text) > 0 {
			// The node has dropped the data's stream, and a writer would not notice.
			hangUp()
		}
	}()
	headers.Set(corev1.StreamType, corev1.StreamTypeData)
	data, err := conn.CreateStream(headers)
	if err != nil {
		return false, err
	}
	if err := a.guard.Stream.Secret.Open(data); err != nil {
		hangUp()
		return false, errors.New(cmp.Or(wire.LastLines(string(<-complaint)), err.Error()))
	}
	return true, a.guard.Stream.Use(data)
}

// forward tries SPDY first, since the API server passes that through as it is. Some proxies let only WebSockets pass.
func forward(access *rest.Config, pod *corev1.Pod) (httpstream.Connection, error) {
	client, err := typedcorev1.NewForConfig(access)
	if err != nil {
		return nil, err
	}
	url := client.RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("portforward").URL()
	transport, upgrader, err := spdy.RoundTripperFor(access)
	if err != nil {
		return nil, err
	}
	conn, _, direct := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, url).Dial(portforward.PortForwardProtocolV1Name)
	if direct == nil {
		return conn, nil
	}
	tunnel, err := portforward.NewSPDYOverWebsocketDialerForStreaming(url, access)
	if err == nil {
		conn, _, err = tunnel.Dial(portforward.PortForwardProtocolV1Name)
	}
	if err != nil {
		return nil, direct
	}
	return conn, nil
}
