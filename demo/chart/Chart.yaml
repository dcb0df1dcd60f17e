apiVersion: v2
name: chaos-mesh
description: A stand-in for Chaos Mesh's chart, for the demo and the tests. It runs nothing.
version: 0.0.0
