package volume

import (
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// AnnStandbyCopy is on the PV of a volume that has a standby, and holds a Standby. A sync does not change it.
const AnnStandbyCopy = Prefix + "standby-copy"

// Standby is where a volume's standby lies. It outlives the controller that wrote it, so fields are only ever added.
type Standby struct {
	// ID tells it from the volume's earlier standbys.
	ID string `json:"id"`
	// Group is the same for the volumes that are synced together. It is the name of the first one's PV.
	Group string `json:"group"`
	// Copy has the epoch at which the standby was made. Its metadata file follows the volume's from then on.
	Copy Volume `json:"copy"`
	// Prepared says that the directory is known to be this standby's.
	Prepared bool `json:"prepared,omitempty"`
	// Vacated is set for a directory that was the volume until then, and that its node turns into a standby.
	Vacated time.Time `json:"vacated,omitzero"`
}

// StandbyOf returns the standby that a PV records.
func StandbyOf(pv *corev1.PersistentVolume) (s Standby, ok bool) {
	text, ok := pv.Annotations[AnnStandbyCopy]
	if !ok || json.Unmarshal([]byte(text), &s) != nil || s.ID == "" || s.Copy.Path == "" || s.Copy.Node.Name == "" {
		return Standby{}, false
	}
	v := FromPV(pv)
	s.Copy.PV, s.Copy.Claim, s.Copy.Class = v.PV, v.Claim, v.Class
	return s, true
}

// Encode returns the value of AnnStandbyCopy, which leaves out what the PV says itself.
func (s Standby) Encode() string {
	s.Copy.PV, s.Copy.UID, s.Copy.Since, s.Copy.Claim, s.Copy.Class = "", "", 0, Claim{}, ""
	text, _ := json.Marshal(s) // It has only plain fields.
	return string(text)
}

// RemovalPVName is the name of the PV that has the standby removed.
func (s Standby) RemovalPVName() string { return AbandonedPVName(s.Copy.PV, s.ID) }
