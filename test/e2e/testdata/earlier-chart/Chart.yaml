apiVersion: v2
name: local-path-provisioner
description: Stands in for the Rancher chart in upgrade tests, with its names, its selector and none of our new values
version: 0.0.1
