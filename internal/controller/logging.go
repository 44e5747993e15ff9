package controller

import (
	"io"

	"github.com/bombsimon/logrusr/v4"
	"github.com/sirupsen/logrus"
	"k8s.io/klog/v2"
)

// NewLogger returns a logger that writes text or json.
func NewLogger(out io.Writer, format string, debug bool) *logrus.Logger {
	log := logrus.New()
	log.SetOutput(out)
	if format == "json" {
		log.SetFormatter(&logrus.JSONFormatter{})
	}
	if debug {
		log.SetLevel(logrus.DebugLevel)
	}
	return log
}

// LogLibrariesTo takes what client-go and the provisioner library log. Their information shows only with debug.
// It holds for the whole process, and must be called before either runs.
func LogLibrariesTo(log logrus.FieldLogger) {
	klog.SetLoggerWithOptions(logrusr.New(log).V(1), klog.ContextualLogger(true))
}
