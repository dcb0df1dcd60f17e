# The older Helm, which the tests run beside the one in environment.yml.
name: oarlock-helm3
channels:
  - conda-forge
  - nodefaults
dependencies:
  - kubernetes-helm=3.19.0
