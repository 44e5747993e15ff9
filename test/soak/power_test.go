//go:build soak

package soak

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func cutPower(s *soak, random *rand.Rand) string {
	node := pick(random, nodes...)
	// The file lies beside the base paths, and shows whether the cut was a real one.
	file, unsynced := s.ext4Disk()+"/unsynced", randomText(random)
	defer withhold(s.disksOn(node)...)()
	s.WriteFile(node, file, unsynced)
	s.powerDown(node)
	time.Sleep(randomDelay(random))
	s.PowerOn(node)
	text, err := os.ReadFile(s.NodePath(node, file))
	if err == nil {
		// Ext4 writes a file out at once if it replaces the content of another.
		s.Must(os.Remove(s.NodePath(node, file)))
	}
	return fmt.Sprintf("cut the power of %s; a write that was not synced is lost: %t", node, string(text) != unsynced)
}

// reboot cuts a node's power, and changes one of its disks before the boot. The caller withholds that one.
func (s *soak) reboot(node string, changed *disk, change func()) {
	defer withhold(slices.DeleteFunc(s.disksOn(node), func(d *disk) bool { return d == changed })...)()
	s.powerDown(node)
	change()
	s.PowerOn(node)
}

// powerDown cuts a node's power. The caller withholds the node's disks.
func (s *soak) powerDown(node string) {
	victims := s.controllersOn(node)
	for i := range victims {
		s.KeepLogs(&victims[i])
	}
	s.CutPower(node)
	// A new pod starts with no crash back-off, and its status never names a container from before the cut.
	for _, pod := range victims {
		s.deleteOwn(pod, *metav1.NewDeleteOptions(0))
		// This spares the run a wait that another fault covers.
		s.freeLease(pod)
	}
}
