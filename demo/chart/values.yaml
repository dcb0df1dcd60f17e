replicas: 1
note: default
