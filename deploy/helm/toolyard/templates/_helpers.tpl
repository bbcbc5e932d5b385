{{/* A StatefulSet's name has 52 characters at most. */}}
{{- define "toolyard.name" -}}
{{- ternary .Release.Name (printf "%s-toolyard" .Release.Name) (contains "toolyard" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "toolyard.selector" -}}
app.kubernetes.io/name: toolyard
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "toolyard.labels" -}}
{{ include "toolyard.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "toolyard.config" -}}
{{- if hasKey (.Values.config.limits | default dict) "drain" }}
{{- fail "set shutdown.drainSeconds in place of config.limits.drain, so that the pod's grace period covers it" }}
{{- end }}
{{- $drain := dict "limits" (dict "drain" (printf "%ds" (int .Values.shutdown.drainSeconds))) }}
{{- toYaml (mergeOverwrite (deepCopy .Values.config) $drain) }}
{{- end }}
