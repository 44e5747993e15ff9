package volume

import (
	"reflect"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestStandbyIsReadBackWithWhatItsPVSays(t *testing.T) {
	v := Volume{PV: "pvc-1", Class: "fast", Claim: Claim{Namespace: "shop", Name: "db", UID: "uid"}, Base: "/a", Path: "/a/db"}
	pv := v.ToPV(PVOptions{Type: Local})
	pv.Spec.ClaimRef, pv.Spec.StorageClassName = v.Claim.Ref(), v.Class
	want := Standby{ID: "one", Group: "pvc-0", Copy: v, Prepared: true, Vacated: time.Unix(1e9, 0).UTC()}
	want.Copy.Node, want.Copy.Epoch, want.Copy.Bytes, want.Copy.LimitID = Node{Name: "b", LabelKey: corev1.LabelHostname, LabelValue: "b"}, 3, 1<<30, "project-7"
	text := want.Encode()
	pv.Annotations[AnnStandbyCopy] = text
	if got, ok := StandbyOf(pv); !ok || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if strings.Contains(text, "shop") || strings.Contains(text, v.PV) {
		t.Errorf("%s repeats what the PV says", text)
	}

	pv.Annotations[AnnStandbyCopy] = `{"later":1,` + text[1:]
	if _, ok := StandbyOf(pv); !ok {
		t.Error("a field of a later release hides the standby")
	}
	noID, noPath, noNode := want, want, want
	noID.ID, noPath.Copy.Path, noNode.Copy.Node.Name = "", "", ""
	for _, spoilt := range []string{"", "10s", "null", "{}", text[:len(text)/2], noID.Encode(), noPath.Encode(), noNode.Encode()} {
		pv.Annotations[AnnStandbyCopy] = spoilt
		if got, ok := StandbyOf(pv); ok || got.ID != "" {
			t.Errorf("%q gives %+v", spoilt, got)
		}
	}
}
