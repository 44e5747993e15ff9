//go:build failover

package failover

import "testing"

// The other tests would pass if this check accepted anything.
func TestCheckAcceptsOnlyAnUnbrokenPrefix(t *testing.T) {
	const (
		sound   = "accounts|3000|0\nchecked\n"
		earlier = "rows|old|1|10|10\n"
	)
	// Its last line was cut short.
	written := parseLog(sound + earlier + "ack|11|1000\nack|12|1040\nack|13|1080\nack|14|11")
	for _, c := range []struct {
		name, copied string
		accepted     bool
	}{
		{"none of the new commits", sound + earlier, true},
		{"some of them", sound + earlier + "rows|new|11|12|2\n", true},
		{"one that was not yet acknowledged", sound + earlier + "rows|new|11|14|4\n", true},
		{"more than were made", sound + earlier + "rows|new|11|15|5\n", false},
		{"a gap", sound + earlier + "rows|new|11|13|2\n", false},
		{"less than the writer had found", sound + "rows|old|1|9|9\n", false},
		{"rows of the writer that was left behind", sound + "rows|old|1|12|12\n", false},
		{"a wrong balance", "accounts|3000|1\nchecked\n" + earlier, false},
		{"a missing account", "accounts|2999|0\nchecked\n" + earlier, false},
		{"no recovery", "failed\n", false},
	} {
		if err := checkPrefix(parseLog(c.copied), "new", written); (err == nil) != c.accepted {
			t.Errorf("a copy with %s gives %v", c.name, err)
		}
	}
}
