"""Split a resource's devices by the card that they name, and find each card's zone."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from topo_updater.host.dra import locate_dra_device
from topo_updater.host.families import (
    ANY_FAMILY,
    FAMILIES,
    NAMED_FOLDERS,
    Resolver,
    Sources,
    iommu_group,
    under,
)
from topo_updater.host.nvidia import GpuInventory
from topo_updater.host.pci import PciTree
from topo_updater.host.tree import Tree
from topo_updater.topology.idset import id_set
from topo_updater.topology.rules import Inference, ResourceInference
from topo_updater.topology.snapshot import DeviceGroup, Devices, DraDevice, Location, NumaNode

_MAX_ID_LENGTH = 256
_NUMBER = re.compile(r"[0-9]{1,9}")
_SHARE_SUFFIXES = tuple(
    re.compile(rf"(?:{suffix})[0-9]+$") for suffix in ("::", "/vgpu", "/gi", "-", "-(?:fake|memory|core|_)-")
)


def _unplaced(reason: str) -> Resolver:
    return lambda _sources, _card: Location(reason=reason)


_BARE_NUMBER = _unplaced("a bare number may be an index, a token or an IOMMU group")
_UNKNOWN = _unplaced("the ID names no hardware that sysfs or NVML knows")


class Locator:
    """Finds the zones of devices. It keeps its answer until one of its inputs changes."""

    def __init__(self, sysfs: Tree, *, every_device: bool) -> None:
        """Without `every_device`, those that kubelet placed are left alone, so NVML stays closed for them."""
        self._sysfs, self._every_device = sysfs, every_device
        self._inputs: object = None
        self._located: Devices = {}
        self._dra_inputs: object = None
        self._located_dra: tuple[DraDevice, ...] = ()
        self._gpu_names = self._dra_gpu_names = frozenset[str]()

    @property
    def gpu_names(self) -> frozenset[str]:
        """The NVIDIA GPUs that the located devices name."""
        return self._gpu_names | self._dra_gpu_names

    def clear(self) -> None:
        """Makes the next call read sysfs again."""
        self._inputs = self._dra_inputs = None

    def locate(
        self, devices: Devices, machine: tuple[NumaNode, ...], inference: Inference, gpus: GpuInventory
    ) -> Devices:
        """The same devices, grouped by card, and each group with its location."""
        inputs = (devices, machine, inference, gpus)
        if inputs != self._inputs:
            sources = Sources(PciTree(self._sysfs, machine), gpus)
            zones = {node.id for node in machine}
            located = {}
            for resource, groups in devices.items():
                wanted = inference.publish_of(resource) != "none"
                parts: list[DeviceGroup] = []
                for group in groups:
                    if self._every_device or (wanted and not zones.intersection(group.zones)):
                        parts += _by_card(group, inference.of(resource), sources)
                    else:
                        parts.append(group)
                located[resource] = tuple(parts)
            self._inputs, self._located, self._gpu_names = inputs, located, frozenset(sources.gpu_names)
        return self._located

    def locate_dra(
        self, devices: tuple[DraDevice, ...], machine: tuple[NumaNode, ...], gpus: GpuInventory
    ) -> tuple[DraDevice, ...]:
        """The same devices, each with its location."""
        if (inputs := (devices, machine, gpus)) != self._dra_inputs:
            sources = Sources(PciTree(self._sysfs, machine), gpus)
            self._located_dra = tuple(
                replace(one, location=locate_dra_device(sources, one)) for one in devices
            )
            self._dra_inputs, self._dra_gpu_names = inputs, frozenset(sources.gpu_names)
        return self._located_dra


def _by_card(group: DeviceGroup, rule: ResourceInference, sources: Sources) -> list[DeviceGroup]:
    classify = _classifier(rule, sources.pci.sysfs)
    ids_by_card: dict[tuple[str, Resolver], list[str]] = {}
    for device_id in group.ids:
        ids_by_card.setdefault(classify(device_id), []).append(device_id)
    parts = [
        replace(
            group,
            ids=group.ids if len(ids) == len(group.ids) else id_set(ids),
            card=card,
            location=resolve(sources, card),
        )
        for (card, resolve), ids in ids_by_card.items()
    ]
    return sorted(parts, key=lambda part: (part.card, repr(part.location)))


def _stems(device_id: str) -> Iterator[str]:
    """The ID, and each card that it may name a share of. A share may in turn be shared, as in `CARD-3::1`."""
    yield device_id
    for share in dict.fromkeys([device_id, _SHARE_SUFFIXES[0].sub("", device_id)]):
        yield from (suffix.sub("", share) for suffix in _SHARE_SUFFIXES)


def _classifier(rule: ResourceInference, sysfs: Tree) -> Callable[[str], tuple[str, Resolver]]:
    named = {name: under(folder) for folder in reversed(NAMED_FOLDERS) for name in sysfs.names(folder)}

    def mapped(sources: Sources, key: str) -> Location:
        if any(node.id == rule.map[key] for node in sources.pci.machine):
            return Location(rule.map[key], "config")
        return Location(reason=f"the config maps it to node {rule.map[key]}, which this machine lacks")

    def classify(device_id: str) -> tuple[str, Resolver]:
        if len(device_id) > _MAX_ID_LENGTH:
            return "", _UNKNOWN
        if rule.map and (keys := rule.map.keys() & _stems(device_id)):
            return max(keys, key=len), mapped
        if _NUMBER.fullmatch(device_id):
            return (device_id, iommu_group) if rule.ids == "iommu-group" else ("", _BARE_NUMBER)
        for pattern, resolver in FAMILIES if ANY_FAMILY.fullmatch(device_id) else ():
            if match := pattern.fullmatch(device_id):
                return match["card"], mapped if match["card"] in rule.map else resolver
        return (device_id, named[device_id]) if device_id in named else ("", _UNKNOWN)

    return classify
