apiVersion: v1
kind: Service
metadata:
  name: {{ include "toolyard.name" . }}
  labels:
    {{- include "toolyard.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "toolyard.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "toolyard.name" . }}-pods
  labels:
    {{- include "toolyard.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector:
    {{- include "toolyard.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 4000, targetPort: http}
