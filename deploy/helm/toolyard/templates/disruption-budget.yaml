apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "toolyard.name" . }}
  labels:
    {{- include "toolyard.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "toolyard.selector" . | nindent 6 }}
