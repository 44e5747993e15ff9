package volume

import (
	"math"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"
)

func TestASizeNeverOverflows(t *testing.T) {
	for size, fits := range map[string]bool{"8Ei": true, "9223372036854775807": true, "9223372036854775808": false, "10E": false, "1e999": false} {
		if bytes, err := Bytes(resource.MustParse(size)); bytes != math.MaxInt64 || (err == nil) != fits {
			t.Errorf("%s gives %d, %v", size, bytes, err)
		}
	}
}
