"""The resource requests of a pod. CPU is counted in thousandths, and all else in whole units."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from topo_updater.parsing.quantity import parse_quantity
from topo_updater.topology.snapshot import is_memory

Role = Literal["init", "sidecar", "app"]
Amounts = Mapping[str, int]
_RESIZABLE = ("cpu", "memory")


def is_extended(resource: str) -> bool:
    """Whether Kubernetes treats a name as an extended resource. `kubernetes.io/batch-cpu` is a native one."""
    return "/" in resource and "kubernetes.io/" not in resource


@dataclass(frozen=True)
class ContainerRequests:
    """What one container requests. A limit without a request counts as one."""

    name: str
    role: Role
    amounts: Amounts
    guaranteed: bool = False
    """Whether its CPU and memory requests equal their limits."""
    has_fractional_memory: bool = False
    """Whether its memory is no whole number of bytes, as 6.4Gi is not. `amounts` has that rounded up."""


@dataclass(frozen=True)
class PodRequests:
    """What a pod requests, container by container."""

    containers: tuple[ContainerRequests, ...]
    """In the order in which kubelet serves them."""
    guaranteed: bool
    pod_level: Amounts = field(default_factory=dict)
    """The requests of `spec.resources`, with the API server's defaults."""
    overhead: Amounts = field(default_factory=dict)
    must_be_aligned: bool = False
    """Whether a split over zones under `best-effort` counts as a refusal. kubelet knows nothing of this."""

    def total(self) -> dict[str, int]:
        """What counts against the Node's allocatable."""
        return dict(self._total)

    @cached_property
    def _total(self) -> Amounts:
        return dict(Counter({**peak(self.containers), **self.pod_level}) + Counter(self.overhead))

    @property
    def has_lost_its_class(self) -> bool:
        """Whether it would be Guaranteed but for an empty `spec.resources`, which makes a pod BestEffort."""
        if self.pod_level or self.guaranteed:
            return False
        return all(container.guaranteed for container in self.containers)

    def without_pod_level(self) -> "PodRequests":
        """The pod as a kubelet sees it that does not know pod-level resources."""
        guaranteed = all(container.guaranteed for container in self.containers)
        return replace(self, pod_level={}, guaranteed=guaranteed)

    def without(self, skipped: Set[tuple[str, str]]) -> "PodRequests":
        """The pod without some requests, each given as a container and a resource."""
        if not skipped:
            return self
        containers = []
        for container in self.containers:
            kept = {
                name: amount
                for name, amount in container.amounts.items()
                if (container.name, name) not in skipped
            }
            containers.append(replace(container, amounts=kept))
        return replace(self, containers=tuple(containers))

    def without_resources(self, names: Set[str]) -> "PodRequests":
        """The pod without its requests for these resources."""
        skipped: set[tuple[str, str]] = set()
        for container in self.containers:
            skipped.update((container.name, name) for name in container.amounts if name in names)
        return self.without(skipped)

    def exclusive(self) -> dict[str, int]:
        """What List shows for the admitted pod if kubelet manages each resource. CPUs are whole ones."""
        amounts: Counter[str] = Counter()
        for container in self.containers:
            if container.role == "init":
                continue
            cpus, fraction = divmod(container.amounts.get("cpu", 0), 1000)
            amounts.update({**container.amounts, "cpu": 0 if fraction else cpus})
        is_pinned = self.guaranteed and not self.pod_level
        return {name: amount for name, amount in amounts.items() if amount and (is_pinned or "/" in name)}


def pod_requests(spec: Mapping[str, Any], status: Mapping[str, Any] | None = None) -> PodRequests:
    """Reads a PodSpec. With the pod's status, it gives what kubelet counts while a resize is under way.

    Raises BadInputError for a wrong quantity.
    """
    status = status or {}
    containers = _container_requests(spec, status)
    pod = PodRequests(containers, guaranteed=False, overhead=_amounts(spec.get("overhead")))
    if spec.get("resources") is None:
        return pod.without_pod_level()
    requests, limits = _requests_and_limits(spec)
    if not requests:  # an empty `spec.resources` makes the pod BestEffort
        return pod
    requests |= _defaults_from_containers(spec["resources"], limits, containers)
    counted = _as_allocated(requests, status, [name for name in _RESIZABLE if name in requests])
    return replace(pod, guaranteed=_is_guaranteed(requests, limits), pod_level=counted)


def _container_requests(spec: Mapping[str, Any], status: Mapping[str, Any]) -> tuple[ContainerRequests, ...]:
    statuses = {}
    for key in ("initContainerStatuses", "containerStatuses"):
        for container_status in status.get(key) or ():
            statuses[container_status.get("name")] = container_status
    containers = []
    for container, role in _containers_in_order(spec):
        name = container.get("name", "")
        requests, limits = _requests_and_limits(container)
        counted = _as_allocated(requests, statuses.get(name, {}), _RESIZABLE)
        guaranteed = _is_guaranteed(requests, limits)
        is_fractional = guaranteed and parse_quantity(container["resources"]["limits"]["memory"]) % 1 != 0
        containers.append(ContainerRequests(name, role, counted, guaranteed, is_fractional))
    return tuple(containers)


def _containers_in_order(spec: Mapping[str, Any]) -> Iterator[tuple[Mapping[str, Any], Role]]:
    for container in spec.get("initContainers") or ():
        yield container, "sidecar" if container.get("restartPolicy") == "Always" else "init"
    for container in spec.get("containers") or ():
        yield container, "app"


def _defaults_from_containers(
    resources: Mapping[str, Any], limits: Amounts, containers: Iterable[ContainerRequests]
) -> dict[str, int]:
    """The pod-level requests that the API server fills in from the containers.

    It takes a missing request for CPU or memory from the containers, and only then from the limit. It does
    that only if the pod has some pod-level limit. For hugepages, the pod's own limit comes first.
    """
    written = (resources.get("requests") or {}).keys()
    defaults = {}
    for name, amount in peak(containers).items():
        is_cpu_or_memory = name in _RESIZABLE
        is_hugepages = is_memory(name) and not is_cpu_or_memory
        gets_default = (is_cpu_or_memory and limits) or (is_hugepages and name not in limits)
        if gets_default and name not in written:
            defaults[name] = amount
    return defaults


def requests_of(resources: Mapping[str, Any]) -> Amounts:
    """The requests in a container's `resources`."""
    requests, _ = _requests_and_limits({"resources": resources})
    return requests


def peak(containers: Iterable[ContainerRequests]) -> dict[str, int]:
    """The most that is needed at once: an init container runs beside only the sidecars before it."""
    running: dict[str, int] = {}
    highest: dict[str, int] = {}
    for container in containers:
        for name, amount in container.amounts.items():
            with_this = running.get(name, 0) + amount
            if with_this > highest.get(name, 0):
                highest[name] = with_this
            if container.role != "init":
                running[name] = with_this
    return highest


def _is_guaranteed(requests: Amounts, limits: Amounts) -> bool:
    return all(name in limits and requests.get(name) == limits[name] for name in ("cpu", "memory"))


def _as_allocated(requests: Amounts, status: Mapping[str, Any], names: Iterable[str]) -> Amounts:
    """kubelet counts the larger of what it has allocated and what is in force, and never the spec."""
    allocated = status.get("allocatedResources")
    actual = status.get("resources")
    if allocated is None and actual is None:
        return requests
    held = Counter(_amounts(allocated)) | Counter(_amounts((actual or {}).get("requests")))
    counted = dict(requests)
    for name in names:
        counted[name] = held[name]
    return {name: amount for name, amount in counted.items() if amount}


def _requests_and_limits(holder: Mapping[str, Any]) -> tuple[dict[str, int], Amounts]:
    resources = holder.get("resources") or {}
    limits = resources.get("limits") or {}
    return _amounts({**limits, **(resources.get("requests") or {})}), _amounts(limits)


def _amounts(quantities: Mapping[str, object] | None) -> dict[str, int]:
    amounts = {
        name: math.ceil(parse_quantity(quantity) * (1000 if name == "cpu" else 1))
        for name, quantity in (quantities or {}).items()
    }
    return {name: amount for name, amount in amounts.items() if amount > 0}
