package ledger

import (
	"local-path-provisioner/internal/layout"
	"local-path-provisioner/internal/record"
	"local-path-provisioner/internal/task"
)

// holder is a volume whose directory equals, holds or lies in the one in question.
type holder struct {
	record.Volume
	// making has no stored PV yet.
	making bool
	// retained keeps its data when its claim goes.
	retained bool
	// going is due to be deleted.
	going bool
	// leaving is going, and can no longer be counted on to wipe the directory.
	leaving bool
}

// mayTake says whether a new volume may have its directory.
func mayTake(v record.Volume, holders []holder) error {
	for _, other := range holders {
		same := other.Path == v.Path
		predecessor := other.Claim.Namespace == v.Claim.Namespace && other.Claim.Name == v.Claim.Name
		// A PV with no record has only its class to vouch that it is meant to be shared.
		shareable := v.Shareable && (other.Shareable || other.Base == "" && other.Class == v.Class)
		switch {
		case other.going || predecessor && !other.retained:
			return task.BlockedOn(other.PV, "waiting for volume %s to be removed from %s", other.PV, other.Where())
		case same && (v.IsClone() || other.IsClone()):
			return task.BlockedOn(other.PV, "%s is the directory of volume %s, and a copy that is being made needs one of its own", v.Where(), other.PV)
		case same && (predecessor || shareable):
		default:
			return task.BlockedOn(other.PV, "%s would overlap the directory of volume %s; change the class's pathPattern or what it reads from the claim",
				v.Where(), other.PV)
		}
	}
	return nil
}

// mayWipe returns the volume that keeps a doomed one's directory, or "" if nobody does.
func mayWipe(v record.Volume, holders []holder) (keeper string, err error) {
	for _, other := range holders {
		switch {
		case other.leaving:
		case layout.Below(v.Path, other.Path):
			err = task.BlockedOn(other.PV, "%s holds the directory of volume %s, and is wiped once that is gone", v.Where(), other.PV)
		case other.making:
			// If that volume never gets its PV, wiping falls to this one after all.
			err = task.BlockedOn(other.PV, "%s is also the directory of volume %s, which is being made", v.Where(), other.PV)
		default:
			return other.PV, nil
		}
	}
	return "", err
}
