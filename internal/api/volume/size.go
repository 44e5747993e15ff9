package volume

import (
	"fmt"
	"math"

	"k8s.io/apimachinery/pkg/api/resource"
)

// Bytes returns a size as a number. One that is too large for that is an error, and gives the largest number.
func Bytes(size resource.Quantity) (int64, error) {
	// The estimate comes first, since an exact comparison works out every digit of 1e1000000000.
	if size.AsApproximateFloat64() > 1e19 || size.CmpInt64(math.MaxInt64) > 0 {
		return math.MaxInt64, fmt.Errorf("the size %.40s is more than a volume can have, which is 8Ei", &size)
	}
	return size.Value(), nil
}
