"""A pod's shape: the part of its requests that kubelet may align to zones."""

import hashlib
import json
from dataclasses import dataclass, field

from topo_updater.admission.cpu_manager import exclusive_cpus
from topo_updater.topology.requests import Amounts, ContainerRequests, PodRequests, is_extended
from topo_updater.topology.snapshot import is_memory

_DIGEST_LENGTH = 20


@dataclass(frozen=True)
class Shape:
    """kubelet's managers decide alike on all pods of one shape, on any node."""

    digest: str
    """The digest stands in the terms of running pods, so the way to compute it must never change."""
    requests: PodRequests = field(compare=False)

    @classmethod
    def of(cls, requests: PodRequests) -> "Shape":
        """Leaves out the containers' names, and the amounts that no manager hands out."""
        # A kubelet that ignores pod-level resources goes by the containers alone.
        may_pin = requests.guaranteed or requests.without_pod_level().guaranteed
        containers: list[ContainerRequests] = []
        for container in requests.containers:
            is_pinned = may_pin and container.guaranteed
            amounts = alignable_amounts(container.amounts, is_pinned)
            if amounts or may_pin:
                name = str(len(containers))
                is_fractional = is_pinned and container.has_fractional_memory
                containers.append(ContainerRequests(name, container.role, amounts, is_pinned, is_fractional))
        described = [
            [(container.role, container.guaranteed, container.amounts) for container in containers],
            requests.guaranteed,
            requests.pod_level,
            *(container.name for container in containers if container.has_fractional_memory),
            *(["aligned"] if requests.must_be_aligned else []),
        ]
        # A tenant must not be able to make up a pod that has the digest of another's.
        digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()
        aligned = PodRequests(
            tuple(containers),
            requests.guaranteed,
            requests.pod_level,
            must_be_aligned=requests.must_be_aligned,
        )
        return cls(digest[:_DIGEST_LENGTH], aligned)


def alignable_amounts(amounts: Amounts, is_pinned: bool) -> dict[str, int]:
    """The amounts that some manager may hand out. CPUs and memory are among them only if `is_pinned`."""
    alignable = {}
    for name, amount in amounts.items():
        may_be_exclusive = exclusive_cpus(amount) > 0 if name == "cpu" else is_memory(name)
        if is_extended(name) or (is_pinned and may_be_exclusive):
            alignable[name] = amount
    return alignable
