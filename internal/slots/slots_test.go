package slots

import (
	"fmt"
	"testing"

	"local-path-provisioner/internal/clustertest"
	"local-path-provisioner/internal/nodework"
	"local-path-provisioner/internal/task"
)

func TestNextFreeSlotIsKeptForAPreferredPod(t *testing.T) {
	s := New(clustertest.Cache(t).Helpers, 1)
	release := s.Take("n", "first", Create)
	done := s.Prefer("n", "urgent", Create)
	if s.Take("n", "urgent", Create) != nil {
		t.Fatal("a preferred pod went past the bound")
	}
	release()
	if s.Take("n", "other", Create) != nil {
		t.Fatal("another pod took the slot")
	}
	if s.Take("elsewhere", "other", Create) == nil {
		t.Error("another node's slot was kept too")
	}
	if release = s.Take("n", "urgent", Create); release == nil {
		t.Fatal("the preferred pod did not get the slot")
	}
	done()
	release()
	if s.Take("n", "other", Create) == nil {
		t.Error("the slot is still kept")
	}
}

func TestPreferredPodsDoNotHoldEachOtherUp(t *testing.T) {
	s := New(clustertest.Cache(t).Helpers, 1)
	s.Prefer("n", "one", Create)
	s.Prefer("n", "two", Create)
	if s.Take("n", "two", Create) == nil {
		t.Error("neither gets the free slot")
	}
}

func TestACreateAlwaysHasASlot(t *testing.T) {
	survey := clustertest.Helper(t, task.Observe(task.Survey, nodework.Survey, "n", nil, 0), clustertest.Running)
	s := New(clustertest.Cache(t, survey.Pod).Helpers, 6)
	for i := range 5 {
		if s.Take("n", fmt.Sprint("long-", i), Long) == nil {
			t.Fatalf("only %d long helpers got a slot", i)
		}
	}
	if s.Take("n", "first", Create) == nil {
		t.Error("four teardowns, a clone and a survey left no slot for a create")
	}
	if s.Take("n", "second", Create) != nil {
		t.Error("a second create went past the bound")
	}
}

func TestLongWorkLeavesTheLastSlot(t *testing.T) {
	s := New(clustertest.Cache(t).Helpers, 2)
	s.Prefer("n", "second", Long)
	s.Prefer("n", "first", Long)
	if s.Take("n", "first", Long) == nil || s.Take("n", "second", Long) != nil || s.Take("n", "create", Create) == nil {
		t.Error("want one slot for long work, and one for a create")
	}
}
