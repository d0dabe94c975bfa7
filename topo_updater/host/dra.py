"""Finds the zone of a DRA device from its attributes."""

import re
from collections.abc import Iterator

from topo_updater.host.families import Sources, nvidia_gpu
from topo_updater.host.pci import PCI_ADDRESS
from topo_updater.topology.snapshot import DraDevice, Location

_PCIE_ROOT = r"pci[0-9a-f]{4,8}:[0-9a-f]{2}"


def locate_dra_device(sources: Sources, device: DraDevice) -> Location:
    """The first answer that has a zone, or else the first reason why there is none."""
    unplaced = []
    for location in _answers(sources, device):
        if location.zone is not None:
            return location
        unplaced.append(location)
    return next(iter(unplaced), Location(reason="its attributes give no NUMA node, PCI address or UUID"))


def _answers(sources: Sources, device: DraDevice) -> Iterator[Location]:
    pci, address = sources.pci, device.pci_address if re.fullmatch(PCI_ADDRESS, device.pci_address) else ""
    if any(node.id == device.numa_node for node in pci.machine):
        yield Location(device.numa_node, "driver", address)
    elif device.numa_node is not None:
        yield Location(
            pci_address=address,
            reason=f"its driver says NUMA node {device.numa_node}, which this machine lacks",
        )
    if address:
        yield pci.of_address(address)
    if re.fullmatch(r"(GPU|MIG)-[0-9a-fA-F-]{36}", device.uuid):
        yield nvidia_gpu(sources, device.uuid)
    if re.fullmatch(_PCIE_ROOT, device.pcie_root):  # all functions below one root are on one NUMA node
        below = (
            name for name in pci.sysfs.names(f"devices/{device.pcie_root}") if re.fullmatch(PCI_ADDRESS, name)
        )
        yield from (Location(one.zone, one.source, reason=one.reason) for one in map(pci.of_address, below))
    if len(pci.machine) == 1:
        yield Location(pci.machine[0].id, "sysfs")
