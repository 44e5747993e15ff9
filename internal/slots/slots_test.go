package slots

import (
	"testing"

	"local-path-provisioner/internal/clustertest"
)

func TestNextFreeSlotIsKeptForAPreferredPod(t *testing.T) {
	s := New(clustertest.Cache(t).Helpers, 1)
	release := s.Take("n", "first")
	done := s.Prefer("n", "urgent")
	if s.Take("n", "urgent") != nil {
		t.Fatal("a preferred pod went past the bound")
	}
	release()
	if s.Take("n", "other") != nil {
		t.Fatal("another pod took the slot")
	}
	if s.Take("elsewhere", "other") == nil {
		t.Error("another node's slot was kept too")
	}
	if release = s.Take("n", "urgent"); release == nil {
		t.Fatal("the preferred pod did not get the slot")
	}
	done()
	release()
	if s.Take("n", "other") == nil {
		t.Error("the slot is still kept")
	}
}

func TestPreferredPodsDoNotHoldEachOtherUp(t *testing.T) {
	s := New(clustertest.Cache(t).Helpers, 1)
	s.Prefer("n", "one")
	s.Prefer("n", "two")
	if s.Take("n", "two") == nil {
		t.Error("neither gets the free slot")
	}
}
