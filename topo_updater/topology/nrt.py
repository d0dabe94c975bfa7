"""The NodeResourceTopology object. Every list is sorted, so equal state gives equal bytes."""

from collections.abc import Mapping
from typing import Any

from topo_updater.topology.container_zones import (
    METADATA_ATTRIBUTE,
    VECTOR_ATTRIBUTE,
    encode_container_zones,
)
from topo_updater.topology.cpus import zone_of_cpus
from topo_updater.topology.fingerprint import fingerprint
from topo_updater.topology.rules import Rules
from topo_updater.topology.snapshot import KubeletConfig, Snapshot
from topo_updater.topology.usage import NodeUsage, Zone, zone_name

API_VERSION = "topology.node.k8s.io/v1alpha2"
CONTENT_KEYS = ("attributes", "topologyPolicies", "zones")
_LEGACY_POLICY = {
    "best-effort": "BestEffort",
    "restricted": "Restricted",
    "single-numa-node": "SingleNUMANode",
}

Nrt = dict[str, Any]


def build_nrt(snapshot: Snapshot, usage: NodeUsage, rules: Rules) -> Nrt:
    config = snapshot.config
    attributes = _policy_attributes(config) if config else {}
    vectors: dict[int, str] = {}
    if usage.node_wide:
        attributes["nodeWideResources"] = ",".join(usage.node_wide)
    if rules.fingerprint and snapshot.allocatable:
        pods = [pod for pod in snapshot.pods if not rules.excludes(pod.namespace, pod.name)]
        attributes["nodeTopologyPodsFingerprint"] = fingerprint(pods, rules.fingerprint)
        attributes["nodeTopologyPodsFingerprintMethod"] = rules.fingerprint
        if config and config.policy == "single-numa-node":
            encoded = encode_container_zones(pods, zone_of_cpus(snapshot.machine), len(usage.zones))
            if encoded:
                attributes[METADATA_ATTRIBUTE], vectors = encoded
    return {
        "apiVersion": API_VERSION,
        "kind": "NodeResourceTopology",
        "metadata": {"name": snapshot.node_name},
        "topologyPolicies": [_legacy_policy(config)] if config else [],
        "attributes": _pairs(attributes),
        "zones": [_zone(zone, vectors.get(zone.id)) for zone in usage.zones],
    }


def content_of(nrt: Mapping[str, Any]) -> dict[str, Any]:
    return {key: nrt.get(key) or [] for key in CONTENT_KEYS}


def zone_resource_names(nrt: Mapping[str, Any]) -> set[str]:
    return {resource["name"] for zone in nrt.get("zones") or [] for resource in zone.get("resources") or []}


def _policy_attributes(config: KubeletConfig) -> dict[str, str]:
    attributes: dict[str, str] = {
        "topologyManagerPolicy": config.policy,
        "topologyManagerScope": config.scope,
    }
    if config.max_numa_nodes:
        attributes["topologyManagerMaxNUMANodes"] = str(config.max_numa_nodes)
    return attributes


def _legacy_policy(config: KubeletConfig) -> str:
    return (
        "None" if config.policy == "none" else f"{_LEGACY_POLICY[config.policy]}{config.scope.title()}Level"
    )


def _zone(zone: Zone, vector: str | None) -> dict[str, Any]:
    attributes = {f"inferred/{name}": f"{a.available}/{a.allocatable}" for name, a in zone.inferred.items()}
    if vector:
        attributes[VECTOR_ATTRIBUTE] = vector
    fields = {
        "name": zone_name(zone.id),
        "type": "Node",
        "costs": [{"name": zone_name(other), "value": cost} for other, cost in zone.costs.items()],
        "attributes": _pairs(attributes),
        "resources": [
            {
                "name": name,
                "capacity": str(amount.capacity),
                "allocatable": str(amount.allocatable),
                "available": str(amount.available),
            }
            for name, amount in zone.resources.items()
        ],
    }
    return {key: value for key, value in fields.items() if value}


def _pairs(attributes: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in sorted(attributes.items())]
