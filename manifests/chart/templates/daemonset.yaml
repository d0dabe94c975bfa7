{{- $flags := dict "config" "/etc/topo-updater/config.yaml" "port" .Values.port }}
{{- /* kubelet keeps its device-plugins directory in one place, wherever its root is. */}}
{{- $plugins := or .Values.mock.enabled (ne (clean .Values.kubelet.directory) "/var/lib/kubelet") }}
{{- if $plugins }}
{{- $_ := set $flags "device-plugins-dir" "/host-device-plugins" }}
{{- end }}
{{- with .Values.kubelet.configFile }}
{{- $_ := set $flags "kubelet-config-uri" (printf "file:///host-kubelet-config/%s" (base .)) }}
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
    rollingUpdate:
      {{- if and .Values.mock.enabled .Values.mock.surge }}
      # The new pod is up before the old one goes, so that plugin resources are hardly ever without a plugin.
      maxSurge: {{ .Values.maxUnavailable }}
      maxUnavailable: 0
      {{- else }}
      maxUnavailable: {{ .Values.maxUnavailable }}
      {{- end }}
  template:
    metadata:
      labels:
        {{- include "topo.selector" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name }}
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
      containers:
        - name: topo-updater
          image: {{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_ADDRESS, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            {{- range $name, $value := mergeOverwrite $flags .Values.flags }}
            - {name: TOPO_FLAG_{{ $name | upper | replace "-" "_" }}, value: {{ $value | toString | quote }}}
            {{- end }}
            {{- if .Values.nvml.enabled }}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ .Values.port }}}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 10
            periodSeconds: 30
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            runAsUser: 0  # kubelet's socket and state files belong to root
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            {{- if .Values.nvml.enabled }}
            capabilities: {drop: [ALL], add: [SYS_ADMIN]}  # the runtime demands it for MIG
            {{- else }}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/topo-updater, readOnly: true}
            - {name: sys, mountPath: /host-sys, readOnly: true}
            # The directory, since kubelet replaces its sockets and state files. With propagation, so that
            # this pod never keeps another pod's volume mounted.
            - {name: kubelet, mountPath: /host-var/lib/kubelet, readOnly: true, mountPropagation: HostToContainer}
            {{- if .Values.kubelet.configFile }}
            - {name: kubelet-config, mountPath: /host-kubelet-config, readOnly: true}
            {{- end }}
            {{- if $plugins }}
            - {name: device-plugins, mountPath: /host-device-plugins, readOnly: {{ not .Values.mock.enabled }}}
            {{- end }}
            {{- if .Values.mock.enabled }}
            - {name: dev, mountPath: /host-dev, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name }}}}
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: kubelet, hostPath: {path: {{ .Values.kubelet.directory | quote }}, type: Directory}}
        {{- with .Values.kubelet.configFile }}
        - {name: kubelet-config, hostPath: {path: {{ dir . | quote }}, type: Directory}}
        {{- end }}
        {{- if $plugins }}
        - {name: device-plugins, hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}}
        {{- end }}
        {{- if .Values.mock.enabled }}
        - {name: dev, hostPath: {path: /dev, type: Directory}}
        {{- end }}
