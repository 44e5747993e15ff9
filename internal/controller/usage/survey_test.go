package usage

import (
	"fmt"
	"testing"
	"time"
)

func TestSurveysAreSpreadOverTheInterval(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	perMinute := make([]int, 10)
	for i := range 1000 {
		node := fmt.Sprint("node-", i)
		wait := untilNext(node, 10*time.Minute, now)
		perMinute[(wait-1)/time.Minute]++
		if next := untilNext(node, 10*time.Minute, now.Add(wait)); next != 10*time.Minute {
			t.Fatalf("%s has its next turn after %s", node, next)
		}
	}
	for _, count := range perMinute {
		if count < 60 || count > 140 {
			t.Fatalf("surveys per minute: %v", perMinute)
		}
	}
}
