package transport

import (
	"errors"
	"net"
	"net/rpc"
	"net/rpc/jsonrpc"
	"testing"
	"testing/synctest"

	"local-path-provisioner/internal/api/wire"
)

// server refuses to start a job, and answers nothing else until the test ends.
type server struct{ ended <-chan struct{} }

func (server) Start(string, *struct{}) error { return errors.New("the name is taken") }

func (s server) Stop(string, *struct{}) error {
	<-s.ended
	return nil
}

func (s server) Mark(id string, reply *struct{}) error { return s.Stop(id, reply) }

func TestOnlySilenceThatNoDiskExplainsEndsAConnection(t *testing.T) {
	for method, want := range map[wire.Method]struct{ refused, closed bool }{
		wire.StartJob:       {refused: true},
		wire.StopJob:        {closed: true},
		wire.MarkUnfinished: {},
	} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			service := rpc.NewServer()
			if err := service.RegisterName(wire.ResidentService, server{t.Context().Done()}); err != nil {
				t.Fatal(err)
			}
			go service.ServeCodec(jsonrpc.NewServerCodec(far))
			conn := Over(near)
			defer conn.Close()
			err := conn.Tell(t.Context(), method, "id")
			if Refused(err) != want.refused || errors.Is(err, ErrNoAnswer) == want.refused || conn.Closed() != want.closed {
				t.Errorf("%s gives %v, and closes the connection: %t", method, err, conn.Closed())
			}
		})
	}
}
