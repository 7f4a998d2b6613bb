{{/*
A pod that runs `patchwatt KIND NAME`. Takes what patchwatt.pod does, and "kind" (service or worker), "settings" (its
own), "probes", and optionally "port", "home" and "lock" (volume sources), and "database" (the key of its URL).
*/}}
{{- define "patchwatt.ownPod" -}}
{{- $values := .root.Values -}}
{{- $prefix := include "patchwatt.name" .root -}}
{{- $isService := eq .kind "service" -}}

{{- $secrets := dict "database_url" (.database | default "database_url") -}}
{{- $keys := list "broker_url" "s3_access_key" "s3_secret_key" -}}
{{- if $isService }}{{ $keys = concat $keys (list "airflow_database_url" "secret" "admin_password" "measure_password") }}{{ end -}}
{{- range $keys }}{{ $_ := set $secrets . . }}{{ end -}}

{{- $settings := dict
  "airflow_url" (printf "http://%s-api-server:8080" $prefix)
  "artifacts_url" $values.s3.url
  "s3_endpoint" (ternary (printf "http://%s-s3:8333" $prefix) $values.s3.endpoint $values.s3.bundled)
  "s3_region" $values.s3.region
  "lock_dir" "/run/lock" -}}
{{- if $isService -}}
{{- $_ := merge $settings (dict "listen" "0.0.0.0:8080" "metrics_listen" "0.0.0.0:9464" "public_url" (include "patchwatt.publicUrl" .root)) -}}
{{- end -}}
{{- $_ := merge $settings (.settings | default dict) -}}
{{- range $key, $value := $values.settings -}}
{{- $text := ternary (join "," $value) (toJson $value) (kindIs "slice" $value) -}}
{{- if not (hasKey $settings $key) }}{{ $_ := set $settings $key (ternary $value $text (kindIs "string" $value)) }}{{ end -}}
{{- end -}}

{{- $env := list -}}
{{- range $key, $value := $settings -}}
{{- /* Kubernetes expands $(NAME) in a value, and reads $$ as $. */ -}}
{{- if $value }}{{ $env = append $env (dict "name" (printf "PATCHWATT_%s" (upper $key)) "value" (replace "$" "$$" $value)) }}{{ end -}}
{{- end -}}
{{- range $key, $file := $secrets -}}
{{- $env = append $env (dict "name" (printf "PATCHWATT_%s_FILE" (upper $key)) "value" (printf "/secrets/%s" $file)) -}}
{{- end -}}

{{- $emptyDir := dict "emptyDir" dict -}}
{{- $volumes := list (merge (dict "name" "lock") (.lock | default $emptyDir)) -}}
{{- $mounts := list (dict "name" "data" "mountPath" "/var/lib/patchwatt") (dict "name" "lock" "mountPath" "/run/lock") -}}
{{- if or .home (not .values.storage) }}{{ $volumes = append $volumes (merge (dict "name" "data") (.home | default $emptyDir)) }}{{ end -}}
{{- if $values.files -}}
{{- $volumes = append $volumes (dict "name" "files" "configMap" (dict "name" (printf "%s-files" $prefix))) -}}
{{- $mounts = append $mounts (dict "name" "files" "mountPath" "/etc/patchwatt" "readOnly" true) -}}
{{- end -}}

{{- $container := dict
  "image" (printf "%s:%s" (ternary $values.images.server $values.images.worker $isService) ($values.images.tag | default .root.Chart.AppVersion))
  "args" (list .kind .name)
  "env" (concat $env $values.extraEnv)
  "volumeMounts" (concat $mounts $values.extraVolumeMounts) -}}
{{- with .port }}{{ $_ := set $container "ports" (list (dict "name" $.name "containerPort" .)) }}{{ end -}}
{{- if hasKey . "probes" -}}
{{- $check := dict "exec" (dict "command" (list "patchwatt" .kind .name "--check")) -}}
{{- $_ := merge $container (include "patchwatt.probes" (merge (dict "check" $check) .probes) | fromYaml) -}}
{{- end -}}

{{- $own := dict "user" 10001 "secrets" (values $secrets | sortAlpha) "reads" $values.files "container" $container "volumes" (concat $volumes $values.extraVolumes) -}}
{{- include "patchwatt.pod" (merge $own .) -}}
{{- end }}
