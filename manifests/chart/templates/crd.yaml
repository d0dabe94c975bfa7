{{- define "topo.crd.attributes" -}}
type: array
items:
  type: object
  required: [name, value]
  properties:
    name: {type: string}
    value: {type: string}
{{- end }}

{{- define "topo.crd.quantity" -}}
x-kubernetes-int-or-string: true
anyOf: [{type: integer}, {type: string}]
pattern: '^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$'
{{- end }}

{{- define "topo.crd.properties" -}}
apiVersion: {type: string}
kind: {type: string}
metadata: {type: object}
topologyPolicies:
  description: Policy and scope in one word, for schedulers that do not read the attributes.
  type: array
  items: {type: string}
zones:
  description: One entry per NUMA node.
  type: array
  items:
    type: object
    required: [name, type]
    properties:
      name: {type: string}
      type: {type: string}
      parent: {type: string}
      attributes:
        {{- include "topo.crd.attributes" . | nindent 8 }}
      costs:
        description: The distance to each zone.
        type: array
        items:
          type: object
          required: [name, value]
          properties:
            name: {type: string}
            value: {type: integer, format: int64}
      resources:
        type: array
        items:
          type: object
          required: [allocatable, available, capacity, name]
          properties:
            name: {type: string}
            capacity:
              description: All that the zone has.
              {{- include "topo.crd.quantity" . | nindent 14 }}
            allocatable:
              description: The part of it that kubelet offers to pods.
              {{- include "topo.crd.quantity" . | nindent 14 }}
            available:
              description: The part of that which no pod holds.
              {{- include "topo.crd.quantity" . | nindent 14 }}
{{- end }}

{{- if .Values.crd.install }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderesourcetopologies.topology.node.k8s.io
  annotations:
    api-approved.kubernetes.io: https://github.com/kubernetes/enhancements/pull/1870
    helm.sh/resource-policy: keep
spec:
  group: topology.node.k8s.io
  scope: Cluster
  names:
    kind: NodeResourceTopology
    listKind: NodeResourceTopologyList
    singular: noderesourcetopology
    plural: noderesourcetopologies
    shortNames: [node-res-topo, nrt]
  versions:
    - name: v1alpha1
      served: true
      storage: false
      schema:
        openAPIV3Schema:
          type: object
          required: [topologyPolicies, zones]
          properties:
            {{- include "topo.crd.properties" . | nindent 12 }}
    - name: v1alpha2
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Policy, type: string, jsonPath: '.attributes[?(@.name=="topologyManagerPolicy")].value'}
        - {name: Scope, type: string, jsonPath: '.attributes[?(@.name=="topologyManagerScope")].value'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [zones]
          properties:
            attributes:
              {{- include "topo.crd.attributes" . | nindent 14 }}
            {{- include "topo.crd.properties" . | nindent 12 }}
{{- end }}
