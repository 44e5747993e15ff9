package standby

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type annotations = map[string]string

func claimWith(own, ofClass annotations) Claim {
	c := Claim{PersistentVolumeClaim: &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: "data", Annotations: own}}}
	if ofClass != nil {
		c.Class = &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "fast", Annotations: ofClass}}
	}
	return c
}

func TestValuesAsPeopleTypeThem(t *testing.T) {
	for _, c := range []struct {
		key   string
		texts []string
		edit  func(*Policy)
	}{
		{AnnInterval, []string{"10s", " 10s", "10s\n", "10s\r\n", "10000ms"}, func(*Policy) {}},
		{AnnInterval, []string{"1m30s", "1.5m", "90s"}, func(p *Policy) { p.Interval = 90 * time.Second }},
		{AnnInterval, []string{"1s"}, func(p *Policy) { p.Interval = time.Second }},
		{AnnInterval, []string{"24h"}, func(p *Policy) { p.Interval, p.MaxAge = 24*time.Hour, 72*time.Hour }},
		{AnnInterval, []string{"", " ", "off", "Off", "OFF\n", "0"}, func(p *Policy) { p.Interval = 0 }},
		{AnnBandwidth, []string{"20Mi", "20971520", " 20Mi "}, func(p *Policy) { p.Bandwidth = 20 << 20 }},
		{AnnBandwidth, []string{"20M", "2e7"}, func(p *Policy) { p.Bandwidth = 20e6 }},
		{AnnBandwidth, []string{"", "0", "0Mi"}, func(*Policy) {}},
		{AnnMaxAge, []string{"30s", "0.5m"}, func(p *Policy) { p.MaxAge = 30 * time.Second }},
		{AnnFailover, []string{"", "manual", "Manual"}, func(*Policy) {}},
		{AnnFailover, []string{"fenced", "Fenced", "fenced\n"}, func(p *Policy) { p.Failover = Fenced }},
		{AnnFailover, []string{"1m", "60s"}, func(p *Policy) { p.Failover, p.Silence = AfterSilence, time.Minute }},
	} {
		want := Policy{Interval: 10 * time.Second, MaxAge: 5 * time.Minute}
		c.edit(&want)
		for _, text := range c.texts {
			given := annotations{AnnInterval: "10s"}
			given[c.key] = text
			for _, claim := range []Claim{claimWith(given, nil), claimWith(nil, given)} {
				if got, err := PolicyOf(claim); got != want || err != nil || claim.Asks() != want.Wanted() {
					t.Errorf("%s: %q gives %+v, want %+v: %v", c.key, text, got, want, err)
				}
			}
		}
	}
}

func TestMistakeIsNamedKeepsTheStandbyAndAllowsNoFailover(t *testing.T) {
	for key, texts := range map[string][]string{
		AnnInterval:  {"10", "true", "false", "yes", "10 s", "10S", "10sec", "1d", "25h", "500ms", "-10s", `"10s"`, "１０s", strings.Repeat("9", 4096) + "s"},
		AnnBandwidth: {"20MB", "20MB/s", "20 Mi", "20mi", "20m", "100", "-20Mi", "unlimited", "1e30"},
		AnnMaxAge:    {"300", "0", "-1m", "1d", "never"},
		AnnFailover:  {"auto", "true", "60", "9s", "1M", "fence", "-1m"},
	} {
		for _, text := range texts {
			given := annotations{AnnInterval: "10s", AnnFailover: "fenced"}
			given[key] = text
			for of, claim := range map[string]Claim{"claim data": claimWith(given, annotations{}), "class fast": claimWith(nil, given)} {
				got, err := PolicyOf(claim)
				if err == nil || !strings.Contains(err.Error(), key+" of "+of) || len(err.Error()) > 300 || !got.Wanted() || got.Failover != Manual {
					t.Errorf("%s: %.20q gives %+v: %v", key, text, got, err)
				}
			}
		}
	}
}

func TestClaimOutranksItsClass(t *testing.T) {
	class := annotations{AnnInterval: "1m", AnnFailover: "fenced", AnnBandwidth: "1Mi"}
	got, err := PolicyOf(claimWith(annotations{AnnFailover: "manual", AnnBandwidth: "0"}, class))
	if want := (Policy{Interval: time.Minute, MaxAge: 5 * time.Minute}); got != want || err != nil {
		t.Errorf("got %+v, want %+v: %v", got, want, err)
	}
	if claimWith(annotations{AnnInterval: "off"}, class).Asks() {
		t.Error("the claim cannot opt out")
	}
}

func TestGroupGetsTheMostCautiousValuesInEitherOrder(t *testing.T) {
	const usual = 5 * time.Minute
	for name, c := range map[string]struct {
		one, other annotations
		want       Policy
	}{
		"one asks":          {annotations{AnnInterval: "10s"}, annotations{AnnInterval: "off"}, Policy{Interval: 10 * time.Second, MaxAge: usual}},
		"two intervals":     {annotations{AnnInterval: "10s"}, annotations{AnnInterval: "1h"}, Policy{Interval: 10 * time.Second, MaxAge: usual}},
		"two limits":        {annotations{AnnBandwidth: "1Mi", AnnMaxAge: "1h"}, annotations{AnnBandwidth: "1Gi", AnnMaxAge: "1m"}, Policy{Bandwidth: 1 << 20, MaxAge: time.Minute}},
		"one says nothing":  {annotations{AnnFailover: "fenced"}, nil, Policy{Failover: Fenced, MaxAge: usual}},
		"one says manual":   {annotations{AnnFailover: "fenced"}, annotations{AnnFailover: "manual"}, Policy{MaxAge: usual}},
		"fenced and a time": {annotations{AnnFailover: "fenced"}, annotations{AnnFailover: "1m"}, Policy{Failover: Fenced, Silence: time.Minute, MaxAge: usual}},
		"two times":         {annotations{AnnFailover: "2m"}, annotations{AnnFailover: "1m"}, Policy{Failover: AfterSilence, Silence: 2 * time.Minute, MaxAge: usual}},
	} {
		one, other := claimWith(c.one, nil), claimWith(c.other, nil)
		for _, claims := range [][]Claim{{one, other}, {other, one}} {
			if got, err := PolicyOf(claims...); got != c.want || err != nil {
				t.Errorf("%s: got %+v, want %+v: %v", name, got, c.want, err)
			}
		}
	}
}
