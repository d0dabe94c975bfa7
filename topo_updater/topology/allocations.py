"""What kubelet has allocated to each pod: what List shows, and what only an init container took."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from topo_updater.topology.rules import Rules
from topo_updater.topology.snapshot import KubeletState, MemoryBlock, Pod, Snapshot
from topo_updater.topology.static_pods import identified_pods


@dataclass(frozen=True)
class PodAllocation:
    """All the CPUs, devices and memory that one live pod keeps from others."""

    pod: Pod
    cpus: frozenset[int]
    devices: Mapping[str, frozenset[str]]
    memory: tuple[MemoryBlock, ...]
    memory_from_state: bool
    unlisted: frozenset[str]
    """Resources of which the pod holds more than List shows, because of an init container."""


def pod_allocations(snapshot: Snapshot, rules: Rules) -> list[PodAllocation]:
    """One for each pod that counts and has not finished."""
    return [
        _pod_allocation(pod, snapshot.state)
        for pod in identified_pods(snapshot)
        if rules.namespace in ("", pod.namespace)
        and not rules.excludes(pod.namespace, pod.name)
        and not _has_finished(pod, snapshot.state)
    ]


def _listed(pod: Pod) -> tuple[frozenset[int], dict[str, frozenset[str]], tuple[MemoryBlock, ...]]:
    given = [container.resources for container in pod.containers]
    devices: dict[str, frozenset[str]] = defaultdict(frozenset)
    for resources in given:
        for resource, groups in resources.devices.items():
            devices[resource] = devices[resource].union(*(group.ids for group in groups))
    cpus = pod.resources.cpus.union(*(resources.cpus for resources in given))
    memory = pod.resources.memory or tuple(block for resources in given for block in resources.memory)
    return cpus, dict(devices), memory


def _has_finished(pod: Pod, state: KubeletState) -> bool:
    """Before 1.34, List names finished pods.

    List has no UIDs, so the name may by now be a new pod's. Then what List shows is not filed under the
    finished pod's UID.
    """
    if not pod.finished:
        return False
    cpus, devices, memory = _listed(pod)
    pairs = ((cpus, state.cpus), (devices, state.devices), (memory, state.memory))
    return all(not listed or in_state is None or pod.uid in in_state for listed, in_state in pairs)


def _pod_allocation(pod: Pod, state: KubeletState) -> PodAllocation:
    cpus, devices, memory = _listed(pod)
    state_cpus = (state.cpus or {}).get(pod.uid, frozenset())
    state_memory = (state.memory or {}).get(pod.uid)
    unlisted = {"cpu"} if state_cpus - cpus else set()
    for resource, ids in (state.devices or {}).get(pod.uid, {}).items():
        if ids - devices.get(resource, frozenset()):
            unlisted.add(resource)
            devices[resource] = ids.union(devices.get(resource, ()))
    if state_memory is not None:
        unlisted |= {b.resource for b in state_memory if _total(state_memory, b) > _total(memory, b)}
        memory = state_memory
    if pod.uid in state.pod_level:
        unlisted &= devices.keys()
    return PodAllocation(
        pod, cpus | state_cpus, devices, memory, state_memory is not None, frozenset(unlisted)
    )


def _total(blocks: Iterable[MemoryBlock], like: MemoryBlock) -> int:
    return sum(block.size for block in blocks if block.resource == like.resource)
