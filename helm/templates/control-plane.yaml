{{- $ports := dict "api-server" 8080 "keeper" 9464 }}
{{- range $name := list "api-server" "scheduler" "dag-processor" "worker-control" "keeper" }}
{{- $values := mergeOverwrite (deepCopy $.Values.controlPlane) (get $.Values $name | default dict) }}
{{- $part := dict "root" $ "kind" "service" "name" $name "values" $values "replicas" 1 "port" (get $ports $name) "probes" dict }}
{{- if and $.Values.suspended (has $name (list "scheduler" "keeper")) }}{{ $_ := set $part "replicas" 0 }}{{ end }}
{{- if eq $name "api-server" }}
{{- $_ := set $part.probes "ready" (dict "httpGet" (dict "path" "/api/v2/monitor/health" "port" $name)) }}
{{- end }}
---
{{ include "patchwatt.workload" (set $part "pod" (include "patchwatt.ownPod" $part)) }}
{{- if $part.port }}
---
{{ include "patchwatt.service" $part }}
{{- end }}
{{- end }}
