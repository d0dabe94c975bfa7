# The command, arguments, environment and mounts that NFD's chart gives its topology updater.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: nfd}
spec:
  selector: {matchLabels: {app: nfd}}
  template:
    metadata: {labels: {app: nfd}}
    spec:
      serviceAccountName: nfd
      containers:
        - name: topology-updater
          image: IMAGE
          command: [nfd-topology-updater]
          args:
            - -podresources-socket=/host-var/lib/kubelet-podresources/kubelet.sock
            - -sleep-interval=3s
            - -watch-namespace=*
            - -port=8080
            - -v=1
            - -logtostderr
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_ADDRESS, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
          readinessProbe: {httpGet: {path: /healthz, port: 8080}, periodSeconds: 1}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: sys, mountPath: /host-sys}
            - {name: socket, mountPath: /host-var/lib/kubelet-podresources/kubelet.sock}
            - {name: state, mountPath: /host-var/lib/kubelet, readOnly: true}
            - {name: config, mountPath: /etc/kubernetes/node-feature-discovery, readOnly: true}
      volumes:
        - {name: sys, hostPath: {path: /sys}}
        - {name: socket, hostPath: {path: /var/lib/kubelet/pod-resources/kubelet.sock}}
        - {name: state, hostPath: {path: /var/lib/kubelet}}
        - {name: config, configMap: {name: nfd}}
