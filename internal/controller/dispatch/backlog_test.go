package dispatch

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"local-path-provisioner/internal/kube/kubetest"
)

func TestClaimThatKeepsBeingRescheduledKeepsItsAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recorder, _ := kubetest.Events()
		b := newBacklog(func(string) {}, 0, recorder)
		for range 3 {
			b.add(ticket{key: "db"})
			b.fail("db", errors.New("no room"))
			b.setAside("db")
			time.Sleep(5 * time.Minute)
		}
		if got := b.oldest(); got != 15*time.Minute {
			t.Errorf("its age is %s", got)
		}
		// Its pod has gone, so the scheduler does not send it back.
		time.Sleep(2 * time.Minute)
		if b.setAside("db"); b.oldest() != 0 {
			t.Error("it still counts as stuck")
		}
	})
}
