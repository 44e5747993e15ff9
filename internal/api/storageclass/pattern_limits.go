package storageclass

import (
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"
)

// The limits on one pattern.
const (
	maxPattern  = 16 << 10
	maxRendered = 4096
	maxSteps    = 100_000
	maxDepth    = 100

	// bytesPerStep is how much text a step may make. Comparing or passing on text is cheaper.
	bytesPerStep     = 16
	bytesReadPerStep = 128
	maxBytes         = maxSteps * bytesPerStep
	// slowness is how many times longer it takes to print a map or to read a format than to copy as much text.
	slowness = 8
)

var errTooDeep = refusef("nests ranges, templates or parentheses more than %d deep", maxDepth)

// Write stops a template as soon as it has printed too much.
func (r *rendering) Write(p []byte) (int, error) {
	if r.text.Len()+len(p) > maxRendered {
		return 0, refusef("renders to more than %d bytes", maxRendered)
	}
	return r.text.Write(p)
}

func (r *rendering) spend(steps int64) error {
	if steps > int64(maxSteps-r.steps) {
		return refusef("takes more than %d steps: shorten its ranges, its template calls or the text that it builds", maxSteps)
	}
	r.steps += int(steps)
	return nil
}

// spendOn pays for the length of a text, a list or a map.
func (r *rendering) spendOn(v reflect.Value, perStep int) error {
	switch v.Kind() {
	case reflect.String, reflect.Slice, reflect.Map:
		return r.spend(int64(v.Len() / perStep))
	default:
		return nil
	}
}

// sizeOf returns about how long a value is in print, and to how many of its parts a width would apply.
func sizeOf(arg any) (size, parts int64) {
	if text, ok := arg.(string); ok {
		return int64(len(text)), 1
	}
	size = int64(len(fmt.Sprint(arg)))
	if v := reflect.ValueOf(arg); v.CanInt() || v.CanUint() || v.CanFloat() {
		return size, 1
	}
	return slowness * size, size
}

func totalSize(args []any) int64 {
	var total int64
	for i := 0; i < len(args) && total <= 2*maxBytes; i++ {
		size, _ := sizeOf(args[i])
		total += size
	}
	return total
}

var (
	// printfOptions matches a verb's flags, argument indexes, width and precision.
	printfOptions = regexp.MustCompile(`%(?:[-+# .*\d]|\[[^\]]*\])*`)
	printfWidths  = regexp.MustCompile(`\d+|\*`)
)

// printfSize assumes the worst: that each verb prints the largest argument, and each * takes the largest number.
func printfSize(args []any) int64 {
	total := totalSize(args)
	if total > maxBytes {
		return total
	}
	var largest, mostParts, star int64
	for _, arg := range args[1:] {
		size, parts := sizeOf(arg)
		largest, mostParts = max(largest, size), max(mostParts, parts)
		if v := reflect.ValueOf(arg); v.CanInt() {
			star = max(star, v.Int(), -v.Int())
		} else if v.CanUint() {
			star = max(star, int64(v.Uint()))
		}
	}
	format := args[0].(string)
	total += slowness*int64(len(format)) + int64(strings.Count(format, "%"))*largest
	if total > maxBytes {
		return total
	}
	for _, options := range printfOptions.FindAllString(format, -1) {
		for _, text := range printfWidths.FindAllString(options, -1) {
			width, _ := strconv.ParseInt(text, 10, 64) // A number that is too large gives the largest one.
			if text == "*" {
				width = star
			}
			total += min(width, 2*maxBytes) * max(mostParts, 1)
		}
	}
	return total
}
