{{- $flags := dict "config" "/etc/topo-updater/config.yaml" "port" .Values.port "device-plugins-dir" "/host-device-plugins" }}
{{- $root := ne (toString .Values.kubelet.mount) "sockets" }}
{{- if not $root }}
{{- $_ := set $flags "manager-state-files" false }}
{{- end }}
{{- /* A config file's directory is mounted with it, unless that would uncover kubelet's root. */}}
{{- $fileAlone := hasPrefix (dir .Values.kubelet.configFile | trimSuffix "/" | printf "%s/") (printf "%s/" .Values.kubelet.directory) }}
{{- with .Values.kubelet.configFile }}
{{- $_ := set $flags "kubelet-config-uri" (printf "file:///host-kubelet-config/%s" (base .)) }}
{{- end }}
{{- if .Values.kubelet.configDir }}
{{- $_ := set $flags "kubelet-config-dir" "/host-kubelet-config.d" }}
{{- end }}
{{- /* kubelet always makes the first three. The last two need a mount point made for them. */}}
{{- $optional := list "checkpoints" "pki" }}
{{- $hidden := concat (list "pods" "plugins" "plugins_registry") $optional }}
{{- /* The daemon's requests have room for the copier. Larger ones could preempt a pod in an upgrade. */}}
{{- $copierResources := dict "requests" (dict "cpu" "0" "memory" "0") "limits" (dict "memory" "64Mi") }}
{{- $security := .Values.securityContext | default dict }}
{{- /* kubelet's socket and state files belong to root. */}}
{{- $confined := dict "runAsUser" 0 "readOnlyRootFilesystem" true "seccompProfile" (dict "type" "RuntimeDefault") "capabilities" (dict "drop" (list "ALL")) }}
{{- if not .Values.nvml.enabled }}
{{- $_ := set $confined "allowPrivilegeEscalation" false }}
{{- end }}
{{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
{{- $podSecurity := deepCopy (.Values.podSecurityContext | default dict) }}
{{- with include "topo.scc" . }}
{{- $annotations = merge $annotations (dict "openshift.io/required-scc" .) }}
{{- /* SELinux keeps a container of the usual type from kubelet's sockets and files. */}}
{{- $podSecurity = merge $podSecurity (dict "seLinuxOptions" (dict "type" ($.Values.openshift.seLinuxType | default "spc_t"))) }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "topo.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "topo.selector" . | nindent 6 }}
  updateStrategy:
    {{- if include "topo.holdsDaemons" . }}
    type: OnDelete
    rollingUpdate: null
    {{- else }}
    type: RollingUpdate
    rollingUpdate:
      {{- if and .Values.mock.enabled .Values.mock.surge (not .Values.hostNetwork) }}
      # The new pod is up before the old one goes, so that plugin resources are hardly ever without a plugin.
      maxSurge: {{ .Values.maxUnavailable }}
      maxUnavailable: 0
      {{- else }}
      # The old pod goes first, so that the new one finds its room and preempts nothing.
      maxUnavailable: {{ .Values.maxUnavailable }}
      {{- end }}
    {{- end }}
  template:
    metadata:
      {{- include "topo.labels" (list . .Values.podLabels) | nindent 6 }}
      {{- with $annotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "topo.serviceAccount" . }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      {{- range $key := list "tolerations" "nodeSelector" "affinity" "imagePullSecrets" }}
      {{- with get $.Values $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- if .Values.nvml.enabled }}
      runtimeClassName: {{ .Values.nvml.runtimeClassName }}
      {{- end }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- with $podSecurity }}
      securityContext: {{ toJson . }}
      {{- end }}
      {{- if $root }}
      initContainers:
        # kubelet's root may hold its credentials, so only these two mount it. They copy the state files and
        # kubelet's config to the daemon: the first before the daemon starts, and the second after each change.
        {{- range $name := list "first-copy" "copier" }}
        - name: {{ $name }}
          {{- include "topo.image" $ | nindent 10 }}
          command: [python, -m, topo_updater.kubelet.copier, /host-var/lib/kubelet, /copies]
          {{- if eq $name "first-copy" }}
          args: [--once]
          resources: {{ toJson $.Values.resources }}
          {{- else }}
          restartPolicy: Always
          resources: {{ $.Values.kubelet.copierResources | default $copierResources | toJson }}
          {{- end }}
          securityContext: {{ mergeOverwrite (deepCopy $confined) $security | toJson }}
          volumeMounts:
            - {name: copies, mountPath: /copies}
            # With propagation, so that this pod never keeps another pod's volume mounted.
            - {name: kubelet, mountPath: /host-var/lib/kubelet, readOnly: true, mountPropagation: HostToContainer}
            # An empty directory covers the other pods' volumes, the CSI drivers' mounts and kubelet's keys.
            {{- range $hidden }}
            - {name: empty, mountPath: /host-var/lib/kubelet/{{ . }}, readOnly: true}
            {{- end }}
            {{- if eq $name "first-copy" }}
            # A directory can be covered only if it exists, and kubelet makes one only for a volume that is used.
            {{- range $optional }}
            - {name: host-{{ . }}, mountPath: /mount-points/{{ . }}, readOnly: true}
            {{- end }}
            {{- end }}
        {{- end }}
      {{- end }}
      containers:
        - name: topo-updater
          {{- include "topo.image" . | nindent 10 }}
          args: [run]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_ADDRESS, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            {{- range $name, $value := mergeOverwrite $flags .Values.flags }}
            - {name: TOPO_FLAG_{{ $name | upper | replace "-" "_" }}, value: {{ $value | toString | quote }}}
            {{- end }}
            {{- if .Values.nvml.enabled }}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ .Values.port }}}
          # With its small CPU request, the daemon can take minutes to start on a very busy node.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          {{- /* The NVIDIA runtime demands SYS_ADMIN for MIG. */}}
          {{- $forMig := ternary (dict "capabilities" (dict "add" (list "SYS_ADMIN"))) dict .Values.nvml.enabled }}
          securityContext:
            {{- mergeOverwrite (deepCopy $confined) $forMig $security | toYaml | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/topo-updater, readOnly: true}
            - {name: sys, mountPath: /host-sys, readOnly: true}
            {{- if $root }}
            - {name: copies, mountPath: /host-var/lib/kubelet, readOnly: true}
            {{- end }}
            - {name: pod-resources, mountPath: /host-var/lib/kubelet/pod-resources, readOnly: true}
            {{- if .Values.kubelet.configDir }}
            - {name: kubelet-config-dir, mountPath: /host-kubelet-config.d, readOnly: true}
            {{- end }}
            {{- if .Values.kubelet.configFile }}
            - {name: kubelet-config, mountPath: /host-kubelet-config{{ if $fileAlone }}/{{ base .Values.kubelet.configFile }}{{ end }}, readOnly: true}
            {{- end }}
            - {name: device-plugins, mountPath: /host-device-plugins, readOnly: {{ not .Values.mock.enabled }}}
            {{- if .Values.mock.enabled }}
            - {name: dev, mountPath: /host-dev, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ include "topo.name" . }}}}
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        {{- $directory := clean .Values.kubelet.directory }}
        {{- if $root }}
        - {name: kubelet, hostPath: {path: {{ $directory | quote }}, type: Directory}}
        - {name: copies, emptyDir: {medium: Memory}}
        - {name: empty, emptyDir: {}}
        {{- range $optional }}
        - {name: host-{{ . }}, hostPath: {path: {{ printf "%s/%s" $directory . | quote }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- end }}
        - {name: pod-resources, hostPath: {path: {{ printf "%s/pod-resources" $directory | quote }}, type: Directory}}
        {{- with .Values.kubelet.configDir }}
        - {name: kubelet-config-dir, hostPath: {path: {{ quote . }}, type: Directory}}
        {{- end }}
        {{- with .Values.kubelet.configFile }}
        - {name: kubelet-config, hostPath: {path: {{ ternary . (dir .) $fileAlone | quote }}, type: {{ ternary "File" "Directory" $fileAlone }}}}
        {{- end }}
        {{- /* kubelet keeps this directory in one place, wherever its root is. */}}
        - {name: device-plugins, hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}}
        {{- if .Values.mock.enabled }}
        - {name: dev, hostPath: {path: /dev, type: Directory}}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
