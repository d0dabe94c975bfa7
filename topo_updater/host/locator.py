"""Split a resource's devices by the card that they name, and find each card's zone."""

import re
from collections.abc import Callable
from dataclasses import replace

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
from topo_updater.topology.snapshot import DeviceGroup, Devices, Location, NumaNode

_MAX_ID_LENGTH = 256
_NUMBER = re.compile(r"[0-9]{1,9}")
_SHARE_SUFFIX = re.compile(r"(?:::|-)[0-9]+$")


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
        self.gpu_names: frozenset[str] = frozenset()
        """The NVIDIA GPUs that the located IDs name."""

    def clear(self) -> None:
        """Makes the next call read sysfs again."""
        self._inputs = None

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
            self._inputs, self._located, self.gpu_names = inputs, located, frozenset(sources.gpu_names)
        return self._located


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


def _classifier(rule: ResourceInference, sysfs: Tree) -> Callable[[str], tuple[str, Resolver]]:
    named = {name: under(folder) for folder in reversed(NAMED_FOLDERS) for name in sysfs.names(folder)}

    def mapped(sources: Sources, key: str) -> Location:
        if any(node.id == rule.map[key] for node in sources.pci.machine):
            return Location(rule.map[key], "config")
        return Location(reason=f"the config maps it to node {rule.map[key]}, which this machine lacks")

    def classify(device_id: str) -> tuple[str, Resolver]:
        if len(device_id) > _MAX_ID_LENGTH:
            return "", _UNKNOWN
        if rule.map:
            for key in (device_id, _SHARE_SUFFIX.sub("", device_id)):
                if key in rule.map:
                    return key, mapped
        if _NUMBER.fullmatch(device_id):
            return (device_id, iommu_group) if rule.ids == "iommu-group" else ("", _BARE_NUMBER)
        for pattern, resolver in FAMILIES if ANY_FAMILY.fullmatch(device_id) else ():
            if match := pattern.fullmatch(device_id):
                return match["card"], resolver
        return (device_id, named[device_id]) if device_id in named else ("", _UNKNOWN)

    return classify
