apiVersion: v2
name: local-path-provisioner
description: Gives pods persistent storage in directories on their node's disk
type: application
version: 0.1.0
appVersion: dev
kubeVersion: ">=1.25.0-0"
keywords: [storage, local, hostpath]
