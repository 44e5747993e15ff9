package options

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
)

func read(variables map[string]string, args ...string) (Start, error) {
	var o Start
	flags := pflag.NewFlagSet("start", pflag.ContinueOnError)
	o.Define(flags)
	err := errors.Join(flags.Parse(args), FromEnvironment(flags, func(name string) string { return variables[name] }))
	return o, errors.Join(err, o.Validate())
}

func TestFlagBeatsVariableBeatsDefault(t *testing.T) {
	o, err := read(map[string]string{"POD_NAMESPACE": "variable", "HEALTH_PORT": "1", "LEADER_ELECT": "True", "PROVISIONER_NAME": ""}, "--health-port=2")
	if err != nil || o.Namespace != "variable" || o.HealthPort != 2 || !o.LeaderElect || o.ProvisionerName != "rancher.io/local-path" || o.NodeGoneGrace != 5*time.Minute {
		t.Errorf("got %+v, %v", o, err)
	}
}

func TestWhatNeedsMoreRightsIsOffByDefault(t *testing.T) {
	if o, err := read(nil); err != nil || o.LeaderElect || o.AllowQuotas || o.AllowRecreate || o.AllowUnsafeTemplate {
		t.Errorf("got %+v, %v", o, err)
	}
}

func TestEveryBadValueIsNamed(t *testing.T) {
	_, err := read(map[string]string{"ALLOW_QUOTAS": "yes", "NODE_GONE_GRACE": "300"}, "--worker-threads=0", "--log-format=xml")
	for _, want := range []string{`ALLOW_QUOTAS is "yes"`, `NODE_GONE_GRACE is "300"`, "--worker-threads", "--log-format"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v does not name %s", err, want)
		}
	}
}
