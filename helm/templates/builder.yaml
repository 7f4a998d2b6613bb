{{- $values := merge (deepCopy .Values.builder) (dict "resources" (dict "requests" (dict "cpu" .Values.builder.jobs))) }}
{{- $part := dict "root" . "kind" "worker" "name" "builder" "values" $values "replicas" $values.replicas "probes" dict }}
{{- /* A container sees all of its node's CPUs, so the default would be too many. */}}
{{- $_ := set $part "settings" (dict "build_jobs" (toString $values.jobs)) }}
{{ include "patchwatt.workload" (set $part "pod" (include "patchwatt.ownPod" $part)) }}
