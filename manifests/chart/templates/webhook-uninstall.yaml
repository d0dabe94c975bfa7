{{- /*
Two Jobs surround an uninstall, and an upgrade that switches the webhook off. The first says how many waiting pods
will fail. The second removes the labels, which are on users' pods, so that Helm cannot. They are two because Helm
prints a Job's log only once it has ended.

An uninstall runs the hooks of the last upgrade, also if that has failed. So the Jobs need nothing that the upgrade
was to create, and they can fall back on the image and the nodes of the pods that ran before.
*/}}
{{- $webhook := .Values.webhook | default dict }}
{{- $webhookName := include "topo.webhook.name" . }}
{{- $live := lookup "apps/v1" "Deployment" .Release.Namespace $webhookName }}
{{- $isOurs := eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $live) .Release.Name }}
{{- if or $webhook.enabled $isOurs }}
{{- $name := printf "%s-uninstall" $webhookName }}
{{- $labels := merge (dict "app.kubernetes.io/name" "topo-updater-uninstall") (include "topo.labels" (list .) | fromYaml).labels }}
{{- $events := dict "forecast" "pre-delete" "uninstall" "post-delete" }}
{{- if not $webhook.enabled }}
{{- $events = dict "forecast" "pre-delete,pre-upgrade" "uninstall" "post-delete,post-upgrade" }}
{{- end }}
{{- $hook := dict "helm.sh/hook" (printf "%s,%s" $events.forecast $events.uninstall) "helm.sh/hook-weight" "1" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $cluster := dict "name" $name "labels" $labels "annotations" $hook }}
{{- $namespaced := merge (dict "namespace" .Release.Namespace) $cluster }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace) }}

{{- /* What is known to run: the ready replicas, or else the daemons, of which only the image is of use. */}}
{{- $daemons := lookup "apps/v1" "DaemonSet" .Release.Namespace (include "topo.name" .) | dig "spec" "template" "spec" dict }}
{{- $before := pick $daemons "containers" "imagePullSecrets" }}
{{- $selectors := list ($webhook.nodeSelector | default dict) }}
{{- if $isOurs }}
{{- range (lookup "apps/v1" "ReplicaSet" .Release.Namespace "").items }}
{{- if and .status.readyReplicas (eq (dig "uid" "" (first (.metadata.ownerReferences | default (list dict)))) $live.metadata.uid) }}
{{- $before = .spec.template.spec }}
{{- $selectors = append $selectors ($before.nodeSelector | default dict) | uniq }}
{{- end }}
{{- end }}
{{- end }}
{{- $image := include "topo.image" . | fromYaml }}
{{- $images := dict "uninstall" $image }}
{{- with $before.containers }}{{ if ne (first .).image $image.image }}
{{- $_ := set $images "spare" (pick (first .) "image" "imagePullPolicy") }}
{{- end }}{{ end }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson $namespaced }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ toJson $cluster }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  - {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ $webhookName }}]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ toJson $cluster }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: {{ toJson $subjects }}
{{- range $job, $jobEvents := $events }}
{{- $own := dict "helm.sh/hook" $jobEvents "helm.sh/hook-weight" "2" "helm.sh/hook-output-log-policy" "hook-failed" }}
{{- $program := list "topo-updater" "webhook" "--uninstall" (printf "--name=%s" $webhookName) }}
{{- if eq $job "forecast" }}
{{- $_ := set $own "helm.sh/hook-output-log-policy" "hook-succeeded,hook-failed" }}
{{- $program = append $program "--dry-run" }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $webhookName }}-{{ $job }}
  namespace: {{ $.Release.Namespace }}
  labels: {{ toJson $labels }}
  annotations: {{ merge $own $hook | toJson }}
spec:
  ttlSecondsAfterFinished: 86400
  backoffLimit: 2
  template:
    metadata:
      labels: {{ toJson $labels }}
      {{- with $webhook.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      tolerations: {{ concat ($webhook.tolerations | default list) ($before.tolerations | default list) | uniq | toJson }}
      imagePullSecrets: {{ concat ($.Values.imagePullSecrets | default list) ($before.imagePullSecrets | default list) | uniq | toJson }}
      {{- if not (has dict $selectors) }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range $selectors }}
              - matchExpressions:
                  {{- range $key, $value := . }}
                  - {key: {{ quote $key }}, operator: In, values: [{{ quote $value }}]}
                  {{- end }}
              {{- end }}
      {{- end }}
      containers:
        {{- range $container, $image := $images }}
        - name: {{ $container }}
          {{- toYaml $image | nindent 10 }}
          {{- $command := ternary $program list (eq $container "uninstall") }}
          {{- if $images.spare }}
          {{- $command = concat (list "python" "-c" ($.Files.Get "hooks/either_image.py") $container) $command }}
          {{- end }}
          command: {{ toJson $command }}
          {{- $podName := dict "name" "POD_NAME" "valueFrom" (dict "fieldRef" (dict "fieldPath" "metadata.name")) }}
          env: {{ append ($webhook.extraEnv | default list) $podName | toJson }}
          terminationMessagePolicy: FallbackToLogsOnError
          # It runs for seconds, and so fits a node whose CPU and memory are all requested.
          resources: {{ dict "requests" (dict "cpu" "0" "memory" "0") "limits" (($webhook.resources).limits | default dict) | toJson }}
          securityContext:
            {{- mergeOverwrite (include "topo.unprivileged" $ | fromYaml) ($webhook.securityContext | default dict) | toYaml | nindent 12 }}
        {{- end }}
{{- end }}
{{- end }}
