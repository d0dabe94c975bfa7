image:
  repository: topo-updater  # build the Dockerfile, push it, and name it here
  tag: ""  # the chart's appVersion
  digest: ""  # sha256:..., which takes the place of the tag
  pullPolicy: IfNotPresent
imagePullSecrets: []
nameOverride: ""  # the name of all objects, in place of the release's
commonLabels: {}

# The config file; see docs/configuration.md. A change needs no restart.
config: {}
# Flags without their dashes, such as {sleep-interval: 30s}. They are passed as environment variables, so
# that `kubectl exec ... topo-updater dump` sees them too.
flags: {}

# A Job runs `topo-updater check-config` on a new or changed config, before anything else is changed.
configCheck:
  tolerations: []  # beside those for control-plane, add-on and GPU nodes
  nodeSelector: {}

openshift:
  enabled: false  # asks for the SCC below, and lets OpenShift choose the user of the other pods
  scc: privileged  # it must allow hostPath volumes, the user root and the SELinux type
  seLinuxType: spc_t

crd:
  install: true  # false where another chart owns it. An uninstall keeps it.

kubelet:
  # k0s: /var/lib/k0s/kubelet. MicroK8s: /var/snap/microk8s/common/var/lib/kubelet.
  directory: /var/lib/kubelet
  # Before 1.33, /configz needs the broad nodes/proxy permission. Without it, config.yaml in the directory
  # above is read. If kubelet's config is elsewhere, name it here, or grant the permission.
  configFile: ""
  configDir: ""  # kubelet's drop-ins, unless they are beside configFile, in a folder of its name + .d
  grantNodesProxy: false
  # root: a sidecar mounts kubelet's root, and copies only the state files and the config to the daemon.
  # sockets: only its two socket directories. See docs/install.md for what that costs.
  mount: root
  copierResources: {}  # of that sidecar; empty for no requests and a limit of 64Mi

mock:
  enabled: false  # adds the RBAC permissions and mounts that config.mock needs
  # true: an update starts the new pod first. That shortens the gap of a resource that goes through the
  # device plugin, and on a full node it preempts another pod.
  surge: false

webhook:
  enabled: false  # makes the default scheduler respect NUMA zones; see docs/webhook.md
  replicas: 2
  schedulers:  # it acts on the pods of these: the default scheduler, and the providers' profiles of it
    - default-scheduler
    - gke.io/default-scheduler
    - gke.io/first-fit
    - gke.io/high-throughput-scheduler
    - gke.io/optimize-utilization-scheduler
  alignment: preferred  # what a pod gets on a node under best-effort: preferred, required or none
  audit: false  # changes nothing, and only reports what it would have done
  namespaceSelector: {}  # narrows the namespaces; kube-system and our own are always left out
  shelvePods: true  # keeps autoscalers from launching nodes for a pod that fits no zone of theirs
  port: 9443  # the API server must reach the pods on it
  ingressFrom: []  # with networkPolicy.enabled, who may reach that port; empty for anyone
  # Only to upgrade from 0.2.0 with `helm template | kubectl apply`; see CHANGELOG.md.
  startWithPublicPaths: false
  resources:
    requests: {cpu: 100m, memory: 325Mi}  # enough memory for 5,000 nodes
    limits: {memory: 1Gi}
  priorityClassName: ""  # empty for a class of its own, which no tenant's pod outranks and which preempts nobody
  tolerations: []
  nodeSelector: {kubernetes.io/os: linux}
  affinity: {}
  podAnnotations: {}
  extraEnv: []
  securityContext: {}  # merged over the container's defaults

controller:
  enabled: false  # a Deployment that keeps Karpenter's NodeOverlays right; see docs/karpenter.md
  replicas: 1
  # The kinds of NodeClass that it may read, as plural.group.
  nodeClasses:
    - ec2nodeclasses.karpenter.k8s.aws
    - nodeclasses.eks.amazonaws.com
    - aksnodeclasses.karpenter.azure.com
    - gcenodeclasses.karpenter.k8s.gcp
    - kwoknodeclasses.karpenter.kwok.sh
  resources:
    requests: {cpu: 10m, memory: 96Mi}
    limits: {memory: 256Mi}
  priorityClassName: ""
  tolerations: []
  nodeSelector: {kubernetes.io/os: linux}
  affinity: {}
  extraEnv: []
  securityContext: {}  # merged over the container's defaults

nvml:
  # Only MIG slices need NVML. The pod then starts only on nodes that have this runtime class.
  enabled: false
  runtimeClassName: nvidia

admissionPolicy:
  enabled: true  # confines each pod's token to its own node, and to our fields of it
  # Read the startup taint's key from the live ConfigMap, and not from `config`. See docs/install.md first.
  taintFromConfigMap: false

monitoring:  # the first two need the Prometheus operator
  podMonitor: false
  alerts: false
  dashboard: false  # a ConfigMap for Grafana's sidecar
  labels: {}

port: 8080
# The daemon, the NVML child and one debugging command; see docs/performance.md.
resources:
  requests: {cpu: 10m, memory: 80Mi}
  limits: {memory: 192Mi}
priorityClassName: system-node-critical
priorityClassQuota: false  # GKE admits a critical pod outside kube-system only under such a quota
tolerations: [{operator: Exists}]
nodeSelector: {kubernetes.io/os: linux}
affinity: {}
podAnnotations: {}
podLabels: {}
podSecurityContext: {}
securityContext: {}  # merged over the container's defaults
hostNetwork: false  # the port is then the node's, so an update cannot start the new pod first
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
maxUnavailable: 10%
holdDaemons: false  # leaves the daemons' pods as they are in an upgrade

serviceAccount:
  create: true
  name: ""  # the name of the other objects
  annotations: {}

networkPolicy:
  enabled: false
  ingressFrom: []  # who may reach the probes and metrics; empty for anyone
  egressPorts: [443, 6443, 10250]  # the API server and kubelet
