{{- $values := mergeOverwrite (deepCopy .Values.controlPlane) (.Values.migrate | default dict) }}
{{- $part := dict "root" . "kind" "service" "name" "migrate" "values" $values "spec" (dict "restartPolicy" "OnFailure") }}
{{- $pod := include "patchwatt.ownPod" $part }}
# Not a hook: one that ran first would wait for the bundled servers, and one that ran last would be waited for.
# A Job cannot be changed, so each revision and each change has its own.
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "patchwatt.metadata" (set $part "suffix" (printf "-%d-%s" .Release.Revision (sha256sum $pod | trunc 8))) | nindent 2 }}
spec:
  backoffLimit: 10
  template:
    {{- $pod | nindent 4 }}
