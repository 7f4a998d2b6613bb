{{- with .Values.files }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "patchwatt.metadata" (dict "root" $ "name" "files") | nindent 2 }}
data: {{ toJson . }}
{{- end }}
