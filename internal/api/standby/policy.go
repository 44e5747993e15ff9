// Package standby reads what claims and classes ask of a standby.
package standby

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"local-path-provisioner/internal/api/volume"
)

// Annotations of a claim, or else of its class.
const (
	// AnnInterval is the time between two syncs, or "off".
	AnnInterval = volume.AnnStandby
	// AnnBandwidth is the most bytes a second, as a quantity.
	AnnBandwidth = volume.AnnStandbyBandwidth
	// AnnMaxAge is the age beyond which only an admin promotes the standby.
	AnnMaxAge = volume.AnnStandbyMaxAge
	// AnnFailover is "manual", "fenced" or a time.
	AnnFailover = volume.AnnFailover
)

const (
	off = "off"

	shortestInterval = time.Second
	longestInterval  = 24 * time.Hour
	// unreadableInterval keeps a standby that exists fresh while its annotation has a mistake.
	unreadableInterval = time.Minute
	leastDefaultMaxAge = 5 * time.Minute
	shortestSilence    = 10 * time.Second
	leastBandwidth     = 64 << 10
)

// ErrNotAllowed says how to switch standbys on.
var ErrNotAllowed = errors.New("standbys are switched off: set the chart value standby, or add deploy/standby to your kustomization")

// Failover says when the controller promotes a standby by itself. Each does so in all the cases of the one before.
type Failover int

const (
	// Manual is never.
	Manual Failover = iota
	// Fenced is when the node has the taint out-of-service, or has been deleted.
	Fenced
	// AfterSilence is also when the node has been NotReady for Policy.Silence.
	AfterSilence
)

// Policy is what a group of claims asks for.
type Policy struct {
	// Interval is 0 if it wants no standby.
	Interval time.Duration
	// Bandwidth is 0 for no limit.
	Bandwidth int64
	MaxAge    time.Duration
	Failover  Failover
	Silence   time.Duration
}

// Wanted reports whether the group is to have a standby.
func (p Policy) Wanted() bool { return p.Interval > 0 }

// Claim is a claim with its class, which may be nil.
type Claim struct {
	*corev1.PersistentVolumeClaim
	Class *storagev1.StorageClass
}

// Asks reports whether the claim asks for a standby, even if it does so wrongly.
func (c Claim) Asks() bool {
	text, _ := c.annotation(AnnInterval)
	return text != "" && text != "0" && !strings.EqualFold(text, off)
}

func (c Claim) annotation(key string) (text, of string) {
	if text := strings.TrimSpace(c.Annotations[key]); text != "" || c.Class == nil {
		return text, "claim " + c.Name
	}
	return strings.TrimSpace(c.Class.Annotations[key]), "class " + c.Class.Name
}

func (c Claim) wrong(key, advice string) error {
	text, of := c.annotation(key)
	return fmt.Errorf("annotation %s of %s is %.40q; give %s", key, of, text, advice)
}

// PolicyOf returns the policy of claims that belong together. If one asks for a standby, all get one. Where they differ, the shortest
// interval and the most cautious of the other values hold. With an error it still returns a policy, which fails over only by hand.
func PolicyOf(claims ...Claim) (Policy, error) {
	var p Policy
	var problems []error
	var failovers []Policy
	for _, c := range claims {
		interval, errInterval := c.interval()
		bandwidth, errBandwidth := c.bandwidth()
		maxAge, errMaxAge := c.maxAge()
		failover, stated, errFailover := c.failover()
		p.Interval, p.Bandwidth, p.MaxAge = leastSet(p.Interval, interval), leastSet(p.Bandwidth, bandwidth), leastSet(p.MaxAge, maxAge)
		if stated {
			failovers = append(failovers, failover)
		}
		problems = append(problems, errInterval, errBandwidth, errMaxAge, errFailover)
	}
	p.MaxAge = cmp.Or(p.MaxAge, max(leastDefaultMaxAge, 3*p.Interval))
	if err := errors.Join(problems...); err != nil {
		return p, err
	}
	for i, stated := range failovers {
		if i == 0 || stated.Failover < p.Failover {
			p.Failover = stated.Failover
		}
		p.Silence = max(p.Silence, stated.Silence)
	}
	return p, nil
}

// leastSet takes 0 for a value that is not set.
func leastSet[T ~int64](a, b T) T {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}

func (c Claim) interval() (time.Duration, error) {
	if !c.Asks() {
		return 0, nil
	}
	text, _ := c.annotation(AnnInterval)
	interval, err := time.ParseDuration(text)
	if err != nil || interval < shortestInterval || interval > longestInterval {
		return unreadableInterval, c.wrong(AnnInterval, `the time between two syncs with its unit, from "1s" to "24h", or "off"`)
	}
	return interval, nil
}

func (c Claim) bandwidth() (int64, error) {
	text, _ := c.annotation(AnnBandwidth)
	if text == "" {
		return 0, nil
	}
	quantity, err := resource.ParseQuantity(text)
	var bytes int64
	if err == nil && !quantity.IsZero() {
		bytes, err = volume.Bytes(quantity)
	}
	if err != nil || !quantity.IsZero() && bytes < leastBandwidth {
		return 0, c.wrong(AnnBandwidth, `the bytes a second, such as "20Mi" and at least "64Ki", or "0" for no limit`)
	}
	return bytes, nil
}

func (c Claim) maxAge() (time.Duration, error) {
	text, _ := c.annotation(AnnMaxAge)
	if text == "" {
		return 0, nil
	}
	age, err := time.ParseDuration(text)
	if err != nil || age <= 0 {
		return 0, c.wrong(AnnMaxAge, `a time with its unit, such as "5m"`)
	}
	return age, nil
}

func (c Claim) failover() (p Policy, stated bool, err error) {
	text, _ := c.annotation(AnnFailover)
	switch strings.ToLower(text) {
	case "":
		return p, false, nil
	case "manual":
		return p, true, nil
	case "fenced":
		return Policy{Failover: Fenced}, true, nil
	}
	silence, err := time.ParseDuration(text)
	if err != nil || silence < shortestSilence {
		return p, true, c.wrong(AnnFailover, `"manual", "fenced", or a time of at least "10s", such as "1m"`)
	}
	return Policy{Failover: AfterSilence, Silence: silence}, true, nil
}
