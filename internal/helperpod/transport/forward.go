package transport

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
)

// Stream has the kubelet forward a port of the pod, and hands that to the stream. It hangs up when it ends, which also ends the helper.
func Stream(ctx context.Context, access *rest.Config, pod *corev1.Pod, port int, stream task.Stream) (connected bool, err error) {
	conn, err := forward(access, pod)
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
		complaint <- text
		if len(text) > 0 {
			// The node has dropped the data's stream, and a writer would not notice.
			hangUp()
		}
	}()
	headers.Set(corev1.StreamType, corev1.StreamTypeData)
	data, err := conn.CreateStream(headers)
	if err != nil {
		return false, err
	}
	if err := stream.Secret.Open(data); err != nil {
		hangUp()
		return false, errors.New(cmp.Or(wire.LastLines(string(<-complaint)), err.Error()))
	}
	return true, stream.Use(data)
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
