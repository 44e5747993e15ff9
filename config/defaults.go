package config

import _ "embed" // for the default files

// The defaults stand in for keys that the ConfigMap lacks. deploy/generate copies the scripts into the chart.
var (
	//go:embed defaults/config.json
	defaultConfig string
	//go:embed defaults/helperPod.yaml
	defaultTemplate string
	//go:embed defaults/setup
	defaultSetup string
	//go:embed defaults/teardown
	defaultTeardown string
)
