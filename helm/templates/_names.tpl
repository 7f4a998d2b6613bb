{{/* Short enough for a StatefulSet's revision label, which may have 63 characters. */}}
{{- define "patchwatt.name" -}}
{{- $name := ternary .Release.Name (printf "%s-patchwatt" .Release.Name) (contains "patchwatt" .Release.Name) | replace "." "-" -}}
{{- if not (regexMatch "^[a-z]" $name) }}{{ $name = printf "p%s" $name }}{{ end -}}
{{- if gt (len $name) 36 }}{{ $name = printf "%s-%s" (trunc 27 $name) (sha256sum $name | trunc 8) }}{{ end -}}
{{- $name -}}
{{- end }}

{{/* These take a dict with the chart's context as "root" and the part's name as "name". */}}
{{- define "patchwatt.selector" -}}
app.kubernetes.io/name: patchwatt
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .name }}
{{- end }}

{{- define "patchwatt.metadata" -}}
name: {{ include "patchwatt.name" .root }}-{{ .name }}{{ .suffix }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "patchwatt.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
{{- end }}

{{- define "patchwatt.publicUrl" -}}
{{- if .Values.publicUrl }}{{ .Values.publicUrl }}
{{- else if .Values.ingress.enabled }}http{{ if .Values.ingress.tlsSecret }}s{{ end }}://{{ .Values.ingress.host }}
{{- else }}http://127.0.0.1:8080
{{- end }}
{{- end }}

{{- define "patchwatt.secretName" -}}
{{ .Values.secrets.existing | default (printf "%s-secrets" (include "patchwatt.name" .)) }}
{{- end }}
