# The toolchain that `make` installs into .tools/env.
name: oarlock
channels:
  - conda-forge
  - nodefaults
dependencies:
  - rust=1.96.0
  - rust-std-wasm32-unknown-unknown=1.96.0
  - biome=2.4.10
  - cosign=3.0.4
  - crane=0.21.6
  - go-nocgo=1.26.3
  - kubernetes-server=1.34.3
  - kubernetes-client=1.34.3
  - etcd=3.4.16
  - kubernetes-helm=4.2.0
  - openssl=3.6.5
  - oras=1.2.3
  - patchelf=0.19.2
  - python=3.11
  - mypy=2.3.0
  - pytest=9.1.1
  - ruff=0.16.9
  - pip
  - pip:
      - componentize-py==0.25.1
