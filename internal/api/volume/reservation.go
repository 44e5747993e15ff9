package volume

// Reservation is a volume that has been given a directory, and has no stored PV yet.
// Its helper pod records it across restarts. The controller also keeps it in memory, in case the pod is deleted.
type Reservation struct {
	Volume
	Phase Phase
}

// Phase is how far a reservation has come. Only the controller's reservation.Store changes it.
type Phase int

const (
	// Reserved is at its first try, and has nothing on the disk unless that try is on record.
	Reserved Phase = iota
	// Creating may have something on the disk from an earlier try.
	Creating
	// Saving is complete on the disk. The provisioner library has its PV, and will store it.
	Saving
	// Abandoned no longer suits its claim, which gets another directory once this one is rolled back.
	Abandoned
	// RollingBack is being removed, so nobody may come to share its directory.
	RollingBack
)

// Unwanted reports whether the reservation will not become a PV, whatever its claim does.
func (p Phase) Unwanted() bool { return p == Abandoned || p == RollingBack }
