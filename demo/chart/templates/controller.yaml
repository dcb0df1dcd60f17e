apiVersion: apps/v1
kind: Deployment
metadata:
  name: chaos-controller-manager
  labels:
    app.kubernetes.io/instance: {{ .Release.Name }}
  annotations:
    note: {{ .Values.note | quote }}
    kubernetes: {{ .Capabilities.KubeVersion.Version | quote }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: chaos-controller-manager}
  template:
    metadata:
      labels: {app: chaos-controller-manager}
    spec:
      containers:
        - {name: controller, image: "example.invalid/stand-in:{{ .Chart.AppVersion }}"}
