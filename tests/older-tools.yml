# The older Helm and cosign, which the tests run beside those in environment.yml.
name: oarlock-older
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cosign=2.6.0
  - kubernetes-helm=3.19.0
