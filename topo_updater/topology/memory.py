"""Count memory and hugepages per zone, split over zones as kubelet split them."""

from collections import Counter
from collections.abc import Iterator

from topo_updater.findings import Finding, Kind
from topo_updater.topology.allocations import PodAllocation
from topo_updater.topology.snapshot import KubeletState, MemoryBlock, NumaNode
from topo_updater.topology.usage import Allocation, ResourceInfo, ResourceUsage, zone_name

_Bytes = Counter[tuple[str, int]]
"""By resource and zone."""
_FIX = (
    "If the amount changed after kubelet started: drain the node, stop kubelet, "
    "remove memory_manager_state and start it again"
)


def count_memory(
    usage: ResourceUsage,
    machine: tuple[NumaNode, ...],
    offered_blocks: tuple[MemoryBlock, ...],
    held: list[PodAllocation],
    state: KubeletState,
) -> None:
    """Adds memory and hugepages to `usage`."""
    offered: _Bytes = Counter()
    for block in offered_blocks:
        for zone in block.zones[:1]:  # kubelet offers memory zone by zone
            offered[block.resource, zone] += block.size
    used = _used(offered, held, state)
    offered_resources = {resource for resource, _ in offered}
    for node in machine:
        for resource, in_sysfs in (dict.fromkeys(offered_resources) | node.memory_capacity()).items():
            from_kubelet = offered[resource, node.id]
            capacity = from_kubelet if in_sysfs is None else in_sysfs
            allocatable = min(from_kubelet, capacity)
            available = max(0, allocatable - used[resource, node.id])
            usage.counted.setdefault(resource, {})[node.id] = ResourceInfo(capacity, allocatable, available)
            if from_kubelet > capacity or (offered and resource != "memory" and from_kubelet == 0 < capacity):
                usage.findings.append(_out_of_step(resource, node.id, from_kubelet, capacity))
            if from_kubelet > capacity:
                usage.missing[resource] = usage.findings[-1].message
        usage.findings += _taken_by_hugepages(node, offered["memory", node.id])
    for pod in held:
        sizes: Counter[tuple[str, tuple[int, ...]]] = Counter()
        for block in pod.memory:
            sizes[block.resource, block.zones] += block.size
        usage.allocations += [
            Allocation(resource, zones, pod.pod.key, size, resource in pod.unlisted)
            for (resource, zones), size in sizes.items()
            if size
        ]


def memory_groups(held: list[PodAllocation], state: KubeletState) -> dict[int, tuple[int, ...]]:
    """Per zone that has memory in use, the zones that it was last handed out with. It joins no others."""
    blocks = (block for pod in held for block in pod.memory)
    return {zone: state.memory_groups.get(zone, block.zones) for block in blocks for zone in block.zones}


def _used(offered: _Bytes, held: list[PodAllocation], state: KubeletState) -> _Bytes:
    """Start from kubelet's own totals, then do the sweep of dead pods that it does before it admits."""
    used: _Bytes = Counter()
    for resource, by_zone in state.memory_reserved.items():
        used.update({(resource, zone): size for zone, size in by_zone.items()})
    live = {pod.pod.uid for pod in held if pod.memory_from_state}
    dead = [block for uid, blocks in (state.memory or {}).items() if uid not in live for block in blocks]
    for block in sorted(dead, key=_narrowest_first):
        left = block.size
        for zone in block.zones:
            released = min(left, used[block.resource, zone])
            used[block.resource, zone] -= released
            left -= released
    only_listed = [block for pod in held if not pod.memory_from_state for block in pod.memory]
    for block in sorted(only_listed, key=_narrowest_first):
        left = block.size
        for zone in block.zones:  # kubelet fills the lowest zone first
            taken = min(left, max(0, offered[block.resource, zone] - used[block.resource, zone]))
            used[block.resource, zone] += taken
            left -= taken
    return used


def _narrowest_first(block: MemoryBlock) -> tuple[int, tuple[int, ...]]:
    return len(block.zones), block.zones


def _out_of_step(resource: str, zone: int, from_kubelet: int, in_sysfs: int) -> Finding:
    return Finding(
        Kind.HARDWARE_CHANGED,
        f"{resource} {zone_name(zone)}",
        f"kubelet offers {from_kubelet} bytes of {resource} on {zone_name(zone)}, and sysfs has {in_sysfs}",
        _FIX,
    )


def _taken_by_hugepages(node: NumaNode, from_kubelet: int) -> Iterator[Finding]:
    """kubelet subtracts a zone's hugepages from its memory only when it starts."""
    pages = sum(size or 0 for resource, size in node.memory_capacity().items() if resource != "memory")
    if node.memory_bytes and (left := node.memory_bytes - pages) < from_kubelet <= node.memory_bytes:
        name = zone_name(node.id)
        message = f"kubelet offers {from_kubelet} bytes of memory on {name}, and hugepages now leave {left}"
        yield Finding(Kind.HARDWARE_CHANGED, f"memory {name}", message, _FIX)
