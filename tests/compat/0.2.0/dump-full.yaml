node: node
kubelet:
  reached: true
  policy: restricted
  scope: pod
zones:
- name: node-0
  published: true
  cpus: 0-7,16-23
  memory:
    memory: 34359738368
    hugepages-2Mi: null
  distances:
    node-0: 10
    node-1: 21
  resources:
  - name: cpu
    capacity: 16
    allocatable: 14
    available: 11
    heldBy:
    - pod: default/trainer
      amount: 3
      zones:
      - node-0
      includesInit: true
  - name: example.com/away
    capacity: 0
    allocatable: 0
    available: 0
    heldBy: []
  - name: example.com/gpu
    capacity: 2
    allocatable: 1
    available: 0
    heldBy:
    - pod: default/trainer
      amount: 1
      zones:
      - node-0
      includesInit: false
  - name: hugepages-2Mi
    capacity: 0
    allocatable: 0
    available: 0
    heldBy: []
  - name: memory
    capacity: 34359738368
    allocatable: 30064771072
    available: 19327352832
    heldBy:
    - pod: default/trainer
      amount: 32212254720
      zones:
      - node-0
      - node-1
      includesInit: false
  inferred:
  - name: nvidia.com/gpu
    capacity: 0
    allocatable: 0
    available: 0
    heldBy: []
  dra: []
- name: node-1
  published: true
  cpus: 8-15,24-31
  memory:
    memory: null
    hugepages-2Mi: 0
  distances:
    node-0: 21
    node-1: 10
  resources:
  - name: cpu
    capacity: 16
    allocatable: 16
    available: 16
    heldBy: []
  - name: example.com/away
    capacity: 0
    allocatable: 0
    available: 0
    heldBy: []
  - name: example.com/gpu
    capacity: 2
    allocatable: 2
    available: 2
    heldBy: []
  - name: hugepages-2Mi
    capacity: 0
    allocatable: 0
    available: 0
    heldBy: []
  - name: memory
    capacity: 31138512896
    allocatable: 31138512896
    available: 9663676416
    heldBy:
    - pod: default/trainer
      amount: 32212254720
      zones:
      - node-0
      - node-1
      includesInit: false
  inferred:
  - name: nvidia.com/gpu
    capacity: 2
    allocatable: 2
    available: 2
    heldBy: []
  dra: []
nodeWideResources: []
devices:
- resource: example.com/gpu
  device: card1
  ids:
  - g2
  - g3
  count: 2
  available: 2
  zones:
  - node-1
  source: kubelet
  pciAddress: 0000:3b:00.0
  driver: nvidia
  model: 10de:2330
  note: sysfs says node-0, against kubelet
- resource: example.com/gpu
  device: g0
  ids:
  - g0
  count: 1
  available: 0
  zones:
  - node-0
  source: kubelet
  pciAddress: ''
  driver: ''
  model: ''
  note: ''
- resource: example.com/licence
  device: l0
  ids:
  - l0
  count: 1
  available: 1
  zones:
  - node-0
  source: kubelet
  pciAddress: ''
  driver: ''
  model: ''
  note: ''
- resource: nvidia.com/gpu
  device: GPU-a
  ids:
  - GPU-a-0
  - GPU-a-1
  count: 2
  available: 2
  zones:
  - node-1
  source: NVML
  pciAddress: 0000:af:00.0
  driver: ''
  model: ''
  note: ''
- resource: nvidia.com/gpu
  device: GPU-b
  ids:
  - GPU-b-0
  count: 1
  available: 1
  zones: []
  source: ''
  pciAddress: ''
  driver: ''
  model: ''
  note: NVML failed
claims:
- pod: ml/claimant
  container: app
  claim: 'gpu: gpu.example.com/node/gpu-0'
draDevices: []
slots: []
pods:
- default/trainer
- default/job
- ml/claimant
findings:
- kind: device-unplaced
  subject: nvidia.com/gpu
  message: 'nvidia.com/gpu has no zone for GPU-b-0: NVML failed'
  fix: Switch topology on in the plugin, or place them under inference.resources in
    the config
- kind: device-zone-conflict
  subject: example.com/gpu
  message: kubelet's topology for example.com/gpu contradicts sysfs for g2, g3
  fix: kubelet's is published, since it decides admission. Check the device plugin
- kind: nvml-failed
  subject: GPU 1
  message: 'NVML failed: GPU is lost'
  fix: Known GPUs keep their place
