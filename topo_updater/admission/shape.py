"""A pod's shape: the part of its requests that kubelet may align to zones."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import NamedTuple

from topo_updater.admission import versions
from topo_updater.admission.cpu_manager import exclusive_cpus
from topo_updater.nrt.published import PublishedTopology
from topo_updater.topology.cpus import FULL_PCPUS_ONLY
from topo_updater.topology.requests import Amounts, ContainerRequests, PodRequests, is_extended, peak
from topo_updater.topology.snapshot import STRICT_POLICIES, KubeletConfig, is_memory

_DIGEST_LENGTH = 20


@dataclass(frozen=True)
class Shape:
    """kubelet's managers decide alike on all pods of one shape, on any node."""

    digest: str
    """It stands in the terms of running pods, so the way to compute it must never change."""
    requests: PodRequests = field(compare=False)

    @classmethod
    def of(cls, requests: PodRequests) -> "Shape":
        """Leaves out the containers' names, and the amounts that no manager hands out."""
        # A kubelet that ignores pod-level resources goes by the containers alone.
        may_pin = requests.guaranteed or requests.without_pod_level().guaranteed
        containers: list[ContainerRequests] = []
        for container in requests.containers:
            is_pinned = may_pin and container.guaranteed
            amounts = _alignable(container.amounts, is_pinned)
            if amounts or may_pin:
                name = str(len(containers))
                is_fractional = is_pinned and container.has_fractional_memory
                containers.append(ContainerRequests(name, container.role, amounts, is_pinned, is_fractional))
        described = [
            [(container.role, container.guaranteed, container.amounts) for container in containers],
            requests.guaranteed,
            requests.pod_level,
            *(container.name for container in containers if container.has_fractional_memory),
        ]
        # A tenant must not be able to make up a pod that has the digest of another's.
        digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()
        aligned = PodRequests(tuple(containers), requests.guaranteed, requests.pod_level)
        return cls(digest[:_DIGEST_LENGTH], aligned)


def _alignable(amounts: Amounts, is_pinned: bool) -> dict[str, int]:
    alignable = {}
    for name, amount in amounts.items():
        may_be_exclusive = exclusive_cpus(amount) > 0 if name == "cpu" else is_memory(name)
        if is_extended(name) or (is_pinned and may_be_exclusive):
            alignable[name] = amount
    return alignable


class NodeKind(NamedTuple):
    """What tells whether a node aligns a shape, whichever pods it has. A large cluster has a few kinds."""

    config: KubeletConfig
    aligned: frozenset[str]
    """The resources that kubelet hands out by zone."""
    has_several_zones: bool = True

    @classmethod
    def of(cls, topology: PublishedTopology) -> "NodeKind | None":
        """None if the object does not give kubelet's policy."""
        config = topology.config
        if config is None:
            return None
        aligned = set(topology.aligned_devices())
        aligned.update(name for name, pools in topology.devices.items() if any(pools))
        if config.manages_cpu:
            aligned.add("cpu")
        if config.manages_memory:
            aligned.update(name for zone in topology.zones for name in zone.resources if is_memory(name))
        return cls(config, frozenset(aligned), len(topology.zones) > 1)

    @classmethod
    def strictest_for(cls, shape: Shape) -> "NodeKind":
        """A kind that aligns all of the shape. It stands for nodes that an autoscaler has yet to launch."""
        config = KubeletConfig("single-numa-node", manages_cpu=True, manages_memory=True)
        return cls(config, frozenset(shape.requests.total()))

    def taken_by(self, shape: Shape, minor: int | None = None) -> list[ContainerRequests]:
        """What the shape takes from the zones of such a node, with whole CPUs. It is empty for nothing."""
        requests = shape.requests
        if not versions.READS_POD_LEVEL_RESOURCES.holds_in(minor or versions.DEFAULT_MINOR):
            requests = requests.without_pod_level()
        is_passed_over = bool(requests.pod_level) and not self.config.pod_level_managers
        pins = requests.guaranteed and not is_passed_over
        parts = list(requests.containers)
        if requests.pod_level and pins and self.config.scope == "pod" and self.config.policy != "none":
            parts = [ContainerRequests("", "app", peak(parts) | _alignable(requests.pod_level, pins))]
        taken = []
        for part in parts:
            amounts = {
                name: exclusive_cpus(amount) if name == "cpu" else amount
                for name, amount in part.amounts.items()
                if name in self.aligned and (pins or is_extended(name))
            }
            if amounts:
                taken.append(ContainerRequests(part.name, part.role, amounts))
        return taken

    def may_refuse(self, shape: Shape) -> bool:
        """Whether such a node, in some state, refuses the shape although its totals have room.

        A single CPU or device always fits some zone. Memory may be split up among the zones under any policy.
        """
        taken = self.taken_by(shape)
        total = peak(taken)
        if "cpu" in total and FULL_PCPUS_ONLY in self.config.options:
            return True
        is_fractional = any(container.has_fractional_memory for container in shape.requests.containers)
        if "memory" in total and is_fractional:
            return True
        if not self.has_several_zones:
            return False
        if any(map(is_memory, total)):
            return True
        if self.config.policy not in STRICT_POLICIES:
            return False
        aligned_together = [total] if self.config.scope == "pod" else [part.amounts for part in taken]
        return any(sum(amounts.values()) > 1 for amounts in aligned_together)
