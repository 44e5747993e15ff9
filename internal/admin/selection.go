package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/workload"
)

// Selection names claims of the session's namespace, as the admin typed them.
type Selection struct {
	// Names are those of claims, or KIND/NAME for all claims of a pod or a workload.
	Names []string
	// Selector is for the claims' own labels.
	Selector string
	All      bool
}

// Check finds what is wrong with the selection itself.
func (sel Selection) Check() error {
	switch named, chosen := len(sel.Names) > 0, sel.Selector != "" || sel.All; {
	case named && chosen:
		return errors.New("give either names, or --selector or --all")
	case !named && !chosen:
		return errors.New("name a claim or a workload such as statefulset/db, or give --selector or --all")
	}
	if _, err := labels.Parse(sel.Selector); err != nil {
		return fmt.Errorf("--selector: %w", err)
	}
	return nil
}

// claimNamed reports false for the name of a pod or a workload.
func claimNamed(text string) (name string, ok bool) {
	kind, name, hasKind := strings.Cut(text, "/")
	if !hasKind {
		return text, true
	}
	return name, slices.Contains([]string{"pvc", "persistentvolumeclaim", "persistentvolumeclaims"}, strings.ToLower(kind))
}

// One returns the claim, if the selection is just one claim's name. Only then does an export have the format of one claim.
func (sel Selection) One() (name string, ok bool) {
	if len(sel.Names) != 1 {
		return "", false
	}
	return claimNamed(sel.Names[0])
}

// Resolve returns the names in order. It needs an inventory that has the claims.
// A claim that was not named itself is left out, with a note, if it has no volume of ours.
func (sel Selection) Resolve(ctx context.Context, s *Session, inv *Inventory) ([]string, error) {
	named, implied := sets.New[string](), sets.New[string]()
	for _, text := range sel.Names {
		if name, ok := claimNamed(text); ok {
			named.Insert(name)
			continue
		}
		keys, err := workload.ClaimsOf(ctx, s.Client, inv.Cache, s.Namespace, text)
		if err != nil {
			return nil, err
		}
		if len(keys) == 0 {
			return nil, fmt.Errorf("%.300q has no claims", text)
		}
		for _, key := range keys {
			implied.Insert(strings.TrimPrefix(key, s.Namespace+"/"))
		}
	}
	if len(sel.Names) == 0 {
		list, err := s.Client.CoreV1().PersistentVolumeClaims(s.Namespace).List(ctx, metav1.ListOptions{LabelSelector: sel.Selector})
		if err != nil {
			return nil, fmt.Errorf("listing claims: %w", err)
		}
		for _, claim := range list.Items {
			implied.Insert(claim.Name)
		}
	}
	for _, name := range sets.List(implied.Difference(named)) {
		switch pv, bound := inv.Cache.VolumeOfClaim(s.Namespace + "/" + name); {
		case !bound:
			s.Note("Claim %s/%s has no volume, and is left out.", s.Namespace, name)
		case !volume.MadeBy(pv, s.Provisioner):
			s.Note("Warning: claim %s/%s has a volume of another provisioner, and is left out.", s.Namespace, name)
		default:
			named.Insert(name)
		}
	}
	if named.Len() == 0 {
		return nil, fmt.Errorf("no such claim in namespace %s has a volume of provisioner %s", s.Namespace, s.Provisioner)
	}
	return sets.List(named), nil
}
