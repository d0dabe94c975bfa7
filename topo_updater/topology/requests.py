"""The resource requests of a pod. CPU is counted in thousandths, and all else in whole units."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from topo_updater.parsing.quantity import parse_quantity

Role = Literal["init", "sidecar", "app"]
Amounts = Mapping[str, int]


@dataclass(frozen=True)
class ContainerRequests:
    """What one container requests. A limit without a request counts as one."""

    name: str
    role: Role
    amounts: Amounts


@dataclass(frozen=True)
class PodRequests:
    """What a pod requests, container by container."""

    containers: tuple[ContainerRequests, ...]
    """In the order in which kubelet serves them."""
    guaranteed: bool
    pod_level: Amounts = field(default_factory=dict)
    overhead: Amounts = field(default_factory=dict)

    def total(self) -> dict[str, int]:
        """What counts against the Node's allocatable."""
        return dict(Counter({**peak(self.containers), **self.pod_level}) + Counter(self.overhead))

    def exclusive(self) -> dict[str, int]:
        """What List shows for the admitted pod if kubelet manages each resource. CPUs are whole ones."""
        amounts: Counter[str] = Counter()
        for container in (one for one in self.containers if one.role != "init"):
            cpus, fraction = divmod(container.amounts.get("cpu", 0), 1000)
            amounts.update({**container.amounts, "cpu": 0 if fraction else cpus})
        is_pinned = self.guaranteed and not self.pod_level
        return {name: amount for name, amount in amounts.items() if amount and (is_pinned or "/" in name)}


def pod_requests(spec: Mapping[str, Any]) -> PodRequests:
    """Reads a PodSpec. Raises BadInputError for a wrong quantity."""
    in_order: list[tuple[Mapping[str, Any], Role]] = [
        (container, "sidecar" if container.get("restartPolicy") == "Always" else "init")
        for container in spec.get("initContainers") or ()
    ]
    in_order += [(container, "app") for container in spec.get("containers") or ()]
    containers, guaranteed = [], True
    for container, role in in_order:
        requests, limits = _requests_and_limits(container)
        guaranteed &= all(name in limits and requests.get(name) == limits[name] for name in ("cpu", "memory"))
        containers.append(ContainerRequests(container.get("name", ""), role, requests))
    return PodRequests(
        tuple(containers), guaranteed, _requests_and_limits(spec)[0], _amounts(spec.get("overhead"))
    )


def peak(containers: Iterable[ContainerRequests]) -> dict[str, int]:
    """The most that is needed at once: an init container runs beside only the sidecars before it."""
    running: Counter[str] = Counter()
    highest: Counter[str] = Counter()
    for container in containers:
        with_this = running + Counter(container.amounts)
        highest |= with_this
        running = running if container.role == "init" else with_this
    return dict(highest)


def _requests_and_limits(holder: Mapping[str, Any]) -> tuple[Amounts, Amounts]:
    resources = holder.get("resources") or {}
    limits = resources.get("limits") or {}
    return _amounts({**limits, **(resources.get("requests") or {})}), _amounts(limits)


def _amounts(quantities: Mapping[str, object] | None) -> dict[str, int]:
    amounts = {
        name: math.ceil(parse_quantity(quantity) * (1000 if name == "cpu" else 1))
        for name, quantity in (quantities or {}).items()
    }
    return {name: amount for name, amount in amounts.items() if amount > 0}
