apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "toolyard.name" . }}
  labels:
    {{- include "toolyard.labels" . | nindent 4 }}
data:
  toolyard.yaml: |
    {{- include "toolyard.config" . | nindent 4 }}
