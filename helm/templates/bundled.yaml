{{- $servers := dict
  "postgres" (dict "user" 999 "port" 5432 "data" "/var/lib/postgresql/data" "secrets" (list "airflow_database_url" "database_url")
    "check" (dict "exec" (dict "command" (list "pg_isready" "--host=127.0.0.1"))))
  "redis" (dict "user" 999 "port" 6379 "secrets" (list "broker_url")
    "check" (dict "exec" (dict "command" (list "sh" "-c" "redis-cli ping | grep -q NOAUTH"))))
  "s3" (dict "user" 1000 "port" 8333 "data" "/data" "secrets" (list "s3_access_key" "s3_secret_key")
    "check" (dict "httpGet" (dict "path" "/healthz" "port" "s3"))) }}
{{- range $name, $part := $servers }}
{{- $values := get $.Values $name }}
{{- if $values.bundled }}
{{- $script := $.Files.Get (printf "files/%s.sh" $name) }}
{{- $mounts := list (dict "name" "script" "mountPath" "/start.sh" "subPath" "start.sh" "readOnly" true) }}
{{- $volumes := list (dict "name" "script" "configMap" (dict "name" (printf "%s-%s" (include "patchwatt.name" $) $name))) }}
{{- with $part.data }}{{ $mounts = append $mounts (dict "name" "data" "mountPath" .) }}{{ end }}
{{- if eq $name "postgres" }}
{{- /* Parallel queries need more than a container's 64 MB. */}}
{{- $mounts = append $mounts (dict "name" "shm" "mountPath" "/dev/shm") }}
{{- $volumes = append $volumes (dict "name" "shm" "emptyDir" (dict "medium" "Memory" "sizeLimit" "256Mi")) }}
{{- end }}
{{- $container := dict
  "image" $values.image
  "command" (list "sh" "/start.sh")
  "ports" (list (dict "name" $name "containerPort" $part.port))
  "volumeMounts" $mounts }}
{{- $_ := merge $container (include "patchwatt.probes" (dict "check" $part.check "ready" $part.check) | fromYaml) }}
{{- $_ := merge $part (dict "root" $ "name" $name "values" $values "replicas" 1 "reads" $script "container" $container "volumes" $volumes) }}
---
{{ include "patchwatt.workload" (set $part "pod" (include "patchwatt.pod" $part)) }}
---
{{ include "patchwatt.service" $part }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "patchwatt.metadata" $part | nindent 2 }}
data:
  start.sh: |
    {{- $script | nindent 4 }}
{{- end }}
{{- end }}
