package controller

import (
	"io"

	"github.com/bombsimon/logrusr/v4"
	"github.com/sirupsen/logrus"
	"k8s.io/klog/v2"
)

// NewLogger returns the process's logger. What client-go and the provisioner library log as information shows only with debug.
func NewLogger(out io.Writer, format string, debug bool) *logrus.Logger {
	log := logrus.New()
	log.SetOutput(out)
	if format == "json" {
		log.SetFormatter(&logrus.JSONFormatter{})
	}
	if debug {
		log.SetLevel(logrus.DebugLevel)
	}
	klog.SetLoggerWithOptions(logrusr.New(log).V(1), klog.ContextualLogger(true))
	return log
}
