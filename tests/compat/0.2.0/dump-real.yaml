node: bed-node
kubelet:
  reached: true
  policy: single-numa-node
  scope: container
zones:
- name: node-0
  published: true
  cpus: 0-7,16-23
  memory:
    memory: 34359738368
    hugepages-2Mi: 1073741824
    hugepages-1Gi: 2147483648
  distances:
    node-0: 10
    node-1: 21
  resources:
  - name: cpu
    capacity: 16
    allocatable: 14
    available: 8
    heldBy:
    - pod: default/trainer
      amount: 6
      zones:
      - node-0
      includesInit: true
  - name: example.com/gpu
    capacity: 2
    allocatable: 2
    available: 0
    heldBy:
    - pod: default/trainer
      amount: 2
      zones:
      - node-0
      includesInit: true
  - name: hugepages-1Gi
    capacity: 2147483648
    allocatable: 2147483648
    available: 2147483648
    heldBy: []
  - name: memory
    capacity: 34359738368
    allocatable: 30064771072
    available: 21474836480
    heldBy:
    - pod: default/trainer
      amount: 8589934592
      zones:
      - node-0
      includesInit: false
  inferred:
  - name: nvidia.com/gpu
    capacity: 4
    allocatable: 4
    available: 4
    heldBy: []
  dra: []
- name: node-1
  published: true
  cpus: 8-15,24-31
  memory:
    memory: 34359738368
    hugepages-2Mi: 1073741824
    hugepages-1Gi: 2147483648
  distances:
    node-0: 21
    node-1: 10
  resources:
  - name: cpu
    capacity: 16
    allocatable: 16
    available: 4
    heldBy:
    - pod: default/server
      amount: 12
      zones:
      - node-1
      includesInit: false
  - name: example.com/gpu
    capacity: 2
    allocatable: 2
    available: 1
    heldBy:
    - pod: default/server
      amount: 1
      zones:
      - node-1
      includesInit: false
  - name: hugepages-1Gi
    capacity: 2147483648
    allocatable: 2147483648
    available: 2147483648
    heldBy: []
  - name: memory
    capacity: 34359738368
    allocatable: 31138512896
    available: 26843545600
    heldBy:
    - pod: default/server
      amount: 4294967296
      zones:
      - node-1
      includesInit: false
  inferred:
  - name: nvidia.com/gpu
    capacity: 4
    allocatable: 4
    available: 3
    heldBy:
    - pod: default/server
      amount: 1
      zones:
      - node-1
      includesInit: false
  dra: []
nodeWideResources: []
devices:
- resource: example.com/gpu
  device: gpu-0
  ids:
  - gpu-0
  count: 1
  available: 0
  zones:
  - node-0
  source: kubelet
  pciAddress: ''
  driver: ''
  model: ''
  note: ''
- resource: example.com/gpu
  device: gpu-1
  ids:
  - gpu-1
  count: 1
  available: 0
  zones:
  - node-0
  source: kubelet
  pciAddress: ''
  driver: ''
  model: ''
  note: ''
- resource: example.com/gpu
  device: gpu-2
  ids:
  - gpu-2
  count: 1
  available: 0
  zones:
  - node-1
  source: kubelet
  pciAddress: ''
  driver: ''
  model: ''
  note: ''
- resource: example.com/gpu
  device: gpu-3
  ids:
  - gpu-3
  count: 1
  available: 1
  zones:
  - node-1
  source: kubelet
  pciAddress: ''
  driver: ''
  model: ''
  note: ''
- resource: nvidia.com/gpu
  device: GPU-5fd4f087-86f3-7a43-b711-477131000000
  ids:
  - GPU-5fd4f087-86f3-7a43-b711-477131000000-0
  - GPU-5fd4f087-86f3-7a43-b711-477131000000-1
  - GPU-5fd4f087-86f3-7a43-b711-477131000000-2
  - GPU-5fd4f087-86f3-7a43-b711-477131000000-3
  count: 4
  available: 4
  zones:
  - node-0
  source: procfs
  pciAddress: 0000:3b:00.0
  driver: nvidia
  model: 10de:2330
  note: ''
- resource: nvidia.com/gpu
  device: GPU-5fd4f087-86f3-7a43-b711-477131000001
  ids:
  - GPU-5fd4f087-86f3-7a43-b711-477131000001-0
  - GPU-5fd4f087-86f3-7a43-b711-477131000001-1
  - GPU-5fd4f087-86f3-7a43-b711-477131000001-2
  - GPU-5fd4f087-86f3-7a43-b711-477131000001-3
  count: 4
  available: 3
  zones:
  - node-1
  source: procfs
  pciAddress: 0000:4b:00.0
  driver: nvidia
  model: 10de:2330
  note: ''
claims: []
draDevices: []
slots: []
pods:
- default/server
- default/trainer
findings: []
