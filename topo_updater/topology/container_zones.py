"""Each container's zone, in the compact form from which the scheduler simulates preemption."""

from collections.abc import Iterable, Mapping
from itertools import pairwise

from xxhash import xxh64_intdigest

from topo_updater.topology.fingerprint import numa_bound_zones
from topo_updater.topology.snapshot import Pod

METADATA_ATTRIBUTE = "topology.node.k8s.io/numaplacement-metadata"
VECTOR_ATTRIBUTE = "topology.node.k8s.io/numaplacement-vector"
_ALPHABET = [chr(code) for code in range(0x21, 0x7F) if chr(code) not in '"&<>\\']
_FINAL_SYMBOLS = 64
_LEADING_SYMBOLS = len(_ALPHABET) - _FINAL_SYMBOLS


def encode_container_zones(
    pods: Iterable[Pod], zone_of_cpu: Mapping[int, int], zone_count: int
) -> tuple[str, dict[int, str]] | None:
    """The metadata value and each zone's vector, or None if some container has no single zone."""
    placed = []
    for pod in pods:
        for container in pod.containers:
            cpus = container.resources.cpus
            candidates = (
                [(zone_of_cpu.get(min(cpus), -1),)] if cpus else numa_bound_zones(container.resources)
            )
            if not candidates:
                continue
            zone, *others = candidates[0]
            if others or not 0 <= zone < zone_count:
                return None
            placed.append((xxh64_intdigest(f"{pod.namespace}\0{pod.name}\0{container.name}".encode()), zone))
    indexes: dict[int, list[int]] = {}
    for index, (_, zone) in enumerate(sorted(placed)):
        indexes.setdefault(zone, []).append(index)
    busiest = min(indexes, key=lambda zone: (-len(indexes[zone]), zone), default=0)
    vectors = {
        zone: "".join(_encode(after - before) for before, after in pairwise([0, *members]))
        for zone, members in indexes.items()
        if zone != busiest
    }
    return f"npv0v001::ve=leb89::cc={len(placed)}::nn={zone_count}::bn={busiest}", vectors


def _encode(number: int) -> str:
    if number < _FINAL_SYMBOLS:
        return _ALPHABET[number]
    leading, final = divmod(number - _FINAL_SYMBOLS, _FINAL_SYMBOLS)
    text = _ALPHABET[final]
    while True:
        leading, digit = divmod(leading, _LEADING_SYMBOLS)
        text = _ALPHABET[_FINAL_SYMBOLS + digit] + text
        if not leading:
            return text
