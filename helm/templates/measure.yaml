{{- $values := .Values.measure }}
{{- $hosts := dict }}
{{- range $node := $values.nodes }}
{{- $host := splitList "." $node | first }}
{{- if hasKey $hosts $host }}
{{- fail (printf "measure.nodes: %s and %s would file their samples under one machine, %s." (get $hosts $host) $node $host) }}
{{- end }}
{{- $_ := set $hosts $host $node }}
{{- $labels := dict "patchwatt/machine" $host }}
{{- $suffix := printf "-%s" $host }}
{{- $thisNode := dict "matchFields" (list (dict "key" "metadata.name" "operator" "In" "values" (list $node))) }}
{{- /* Samples are filed under the host's name, which has to outlast the pod. */}}
{{- $spec := dict
  "hostname" $host
  "affinity" (dict "nodeAffinity" (dict "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" (list $thisNode)))) }}
{{- /* A check costs energy, which a running measurement would count. */}}
{{- $part := dict
  "root" $ "kind" "worker" "name" "measure" "suffix" $suffix "values" $values "labels" $labels "spec" $spec
  "probes" (dict "startOnly" true)
  "settings" (dict "mode" $values.mode)
  "database" "measure_database_url"
  "home" (dict "persistentVolumeClaim" (dict "claimName" (printf "%s-measure%s" (include "patchwatt.name" $) $suffix))) }}
{{- if eq $values.mode "kvm" }}
{{- /* Only a privileged container gets /dev/kvm without a device plugin, and sees the RAPL counters. */}}
{{- $_ := merge $part (dict "privileged" true "groups" $values.groups "lock" (dict "hostPath" (dict "path" $values.lockDir "type" "Directory"))) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "patchwatt.metadata" $part | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "patchwatt.selector" $part | nindent 6 }}
      {{- toYaml $labels | nindent 6 }}
  template:
    {{- include "patchwatt.ownPod" $part | nindent 4 }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "patchwatt.metadata" $part | nindent 2 }}
  annotations:
    # It may hold samples that the database has not received yet.
    helm.sh/resource-policy: keep
spec:
  {{- include "patchwatt.claim" $part | nindent 2 }}
{{- end }}
