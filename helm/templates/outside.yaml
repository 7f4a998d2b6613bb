{{- with .Values.outside }}
{{- if .enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "patchwatt.metadata" (dict "root" $ "name" "outside") | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  type: {{ .type }}
  {{- if eq .type "LoadBalancer" }}
  loadBalancerSourceRanges: {{ toJson .sourceRanges }}
  {{- end }}
  # All of the release's pods: a named port leads only to those that have it.
  selector:
    app.kubernetes.io/name: patchwatt
    app.kubernetes.io/instance: {{ $.Release.Name | quote }}
  ports:
    - {name: api-server, port: 8080, targetPort: api-server}
    {{- range $name, $port := dict "postgres" 5432 "redis" 6379 "s3" 8333 }}
    {{- if (get $.Values $name).bundled }}
    - {name: {{ $name }}, port: {{ $port }}, targetPort: {{ $name }}}
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}
