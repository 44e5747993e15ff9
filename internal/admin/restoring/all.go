package restoring

import (
	"fmt"
	"slices"

	"local-path-provisioner/internal/admin/orphans"
	"local-path-provisioner/internal/api/wire"
)

// PassedOver is an orphan that `restore --all` does not take.
type PassedOver struct {
	Orphan orphans.Orphan
	// Why ends a sentence, with its full stop if it has one.
	Why string
}

// ChooseAll returns the orphans that can be restored without asking: for each volume its newest whole copy, if its claim is known.
// Archives, and the volumes of other namespaces than the given one, if any, are neither taken nor passed over.
// A standby is taken only if nothing newer is left of its volume, among the found or the orphans elsewhere.
func ChooseAll(found []orphans.Orphan, namespace string, elsewhere ...orphans.Orphan) (chosen []orphans.Orphan, passed []PassedOver) {
	var candidates []orphans.Orphan
	for _, o := range found {
		otherNamespace := namespace != "" && o.Claim != "" && o.Namespace != namespace
		if o.Archive || otherNamespace {
			continue
		}
		if why := whyNotUnasked(o); why != "" {
			passed = append(passed, PassedOver{o, why})
		} else {
			candidates = append(candidates, o)
		}
	}
	all := slices.Concat(found, elsewhere)
	for _, o := range candidates {
		rivals := candidates
		if o.WholeStandby() {
			rivals = all
		}
		if newer, outranked := newerCopy(o, rivals); outranked {
			passed = append(passed, PassedOver{o, fmt.Sprintf("%s is a newer copy of that volume.", newer)})
		} else {
			chosen = append(chosen, o)
		}
	}
	return chosen, passed
}

func whyNotUnasked(o orphans.Orphan) string {
	switch {
	case o.Held != nil:
		return o.Held.Error()
	case o.Role == wire.Standby && !o.WholeStandby():
		return "it is a standby that has not had its first whole sync."
	case o.UnfinishedCopy && !o.WholeStandby():
		return "it is an unfinished copy."
	case o.Separate():
		return fmt.Sprintf("its claim has another copy of that volume, and `copies %s -n %s` compares the two.", o.Claim, o.Namespace)
	case o.LeftByMove():
		return fmt.Sprintf("it is %s, so the volume may have a newer copy. To take it all the same, restore it by its path.", o.Role)
	case o.Claim == "":
		return "neither its name nor a metadata file tells its claim. Restore it by its path, with --claim."
	}
	return ""
}

// newerCopy returns the first of the others that outranks an orphan.
func newerCopy(o orphans.Orphan, others []orphans.Orphan) (orphans.Orphan, bool) {
	i := slices.IndexFunc(others, func(other orphans.Orphan) bool { return other.Outranks(o) })
	if i < 0 {
		return orphans.Orphan{}, false
	}
	return others[i], true
}
