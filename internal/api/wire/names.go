package wire

import (
	"encoding/hex"
	"encoding/json"
	"regexp"
	"strings"
	"unicode/utf8"
)

// A file's name is bytes, and JSON holds only text. So in the paths that can come from a disk, each byte
// that is not UTF-8 travels as a NUL, which no path holds, and two hexadecimal digits.

var escapedByte = regexp.MustCompile("\x00[0-9a-f]{2}")

func escape(name string) string {
	var text strings.Builder
	for len(name) > 0 {
		r, size := utf8.DecodeRuneInString(name)
		if r == utf8.RuneError && size == 1 {
			text.WriteString("\x00" + hex.EncodeToString([]byte(name[:1])))
		} else {
			text.WriteString(name[:size])
		}
		name = name[size:]
	}
	return text.String()
}

func unescape(text string) string {
	return escapedByte.ReplaceAllStringFunc(text, func(escaped string) string {
		raw, _ := hex.DecodeString(escaped[1:]) // The expression admits only digits.
		return string(raw)
	})
}

// withPaths returns a copy of the request in which each path that can come from a disk is converted.
func (r Request) withPaths(convert func(string) string) Request {
	bases := r.Bases
	r.Path, r.Bases = convert(r.Path), nil
	for _, base := range bases {
		only := base.Only
		base.Only = nil
		for _, dir := range only {
			base.Only = append(base.Only, convert(dir))
		}
		r.Bases = append(r.Bases, base)
	}
	return r
}

// The same fields without the methods below.
type (
	plainRequest Request
	plainFound   Found
)

// MarshalJSON implements json.Marshaler.
func (r Request) MarshalJSON() ([]byte, error) {
	return json.Marshal(plainRequest(r.withPaths(escape)))
}

// UnmarshalJSON implements json.Unmarshaler.
func (r *Request) UnmarshalJSON(data []byte) error {
	err := json.Unmarshal(data, (*plainRequest)(r))
	*r = r.withPaths(unescape)
	return err
}

// MarshalJSON implements json.Marshaler.
func (f Found) MarshalJSON() ([]byte, error) {
	f.Dir = escape(f.Dir)
	return json.Marshal(plainFound(f))
}

// UnmarshalJSON implements json.Unmarshaler.
func (f *Found) UnmarshalJSON(data []byte) error {
	err := json.Unmarshal(data, (*plainFound)(f))
	f.Dir = unescape(f.Dir)
	return err
}
