apiVersion: v2
name: oarlock
description: A host for Kubernetes controllers, as WebAssembly plugins, across many clusters
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.28.0-0"
