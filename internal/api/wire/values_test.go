package wire

import (
	"strings"
	"testing"
)

func TestParseIDTakesOnlyWhatAPodCanRunAs(t *testing.T) {
	for text, want := range map[string]int{"0": 0, "1000": 1000, "0999": 999, "2147483647": 2147483647} {
		if got, err := ParseID(text); got != want || err != nil {
			t.Errorf("ParseID(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "-1", "+1", "postgres", "1:1", "0x10", "1_000", "2147483648", "4294967295"} {
		if got, err := ParseID(text); err == nil {
			t.Errorf("ParseID(%q) = %d, want an error", text, got)
		}
	}
}

func TestParsePermReadsOctal(t *testing.T) {
	for text, want := range map[string]uint32{"0": 0, "750": 0o750, "0750": 0o750, "2770": 0o2770, "01777": 0o1777, "7777": 0o7777} {
		if got, err := ParsePerm(text); got != want || err != nil {
			t.Errorf("ParsePerm(%q) = %o, %v; want %o", text, got, err, want)
		}
	}
	for _, text := range []string{"", "778", "10000", "-1", "u+rwx", "0x1ff"} {
		if got, err := ParsePerm(text); err == nil {
			t.Errorf("ParsePerm(%q) = %o, want an error", text, got)
		}
	}
}

func TestCheckSubpathKeepsInsideTheVolume(t *testing.T) {
	for _, subpath := range []string{"a", "a/b/", "./a//b", "..data", "with space", "größe", strings.Repeat("d/", 500)} {
		if err := CheckSubpath(subpath); err != nil {
			t.Error(err)
		}
	}
	for _, subpath := range []string{
		"", ".", "./", "/a", "..", "a/../b", "a\nb", "a\x00", "\xff", strings.Repeat("n", 256), strings.Repeat("d/", 2049),
	} {
		if CheckSubpath(subpath) == nil {
			t.Errorf("%.40q was accepted", subpath)
		}
	}
}
