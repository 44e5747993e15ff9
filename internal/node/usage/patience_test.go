//go:build linux

package usage

import (
	"testing"
	"testing/synctest"
)

func TestDiskThatHangsIsNotAskedAgainUntilItHasAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		thaw, late := make(chan struct{}), make(chan struct{})
		close(late)
		answers := func(key string) bool {
			_, ok := unlessHung(key, nil, func() int { return 1 })
			return ok
		}
		if _, ok := unlessHung("hung", late, func() struct{} { return <-thaw }); ok || answers("hung") || !answers("another") {
			t.Error("want only the other disk to answer")
		}
		close(thaw)
		if synctest.Wait(); !answers("hung") {
			t.Error("the disk is still passed over")
		}
	})
}
