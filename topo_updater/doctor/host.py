"""Checks of the node itself."""

from collections.abc import Iterator

from topo_updater.doctor.context import CheckContext
from topo_updater.doctor.results import Fault, SkippedError
from topo_updater.findings import Kind


def kubelet_socket(context: CheckContext) -> Iterator[Fault]:
    """Whether PodResources answers."""
    if not context.snapshot.machine:
        raise SkippedError("sysfs was not read")
    return context.faults(Kind.KUBELET_UNREACHABLE, Kind.KUBELET_STARTING, Kind.KUBELET_REPLY_TOO_LARGE)


def kubelet_state(context: CheckContext) -> Iterator[Fault]:
    """Whether kubelet's state files can be read, and we understand all that it says."""
    context.need_kubelet()
    return context.faults(Kind.KUBELET_STATE_UNREADABLE, Kind.KUBELET_CONTENT_UNKNOWN, Kind.KUBELET_CPUS_LOST)


def kubelet_config(context: CheckContext) -> Iterator[Fault]:
    """Whether kubelet's configuration can be read, and agrees with what kubelet offers."""
    return context.faults(Kind.KUBELET_CONFIG_UNREADABLE, Kind.KUBELET_CONFIG_UNCERTAIN)


def sysfs(context: CheckContext) -> Iterator[Fault]:
    """Whether sysfs can be read, and agrees with what kubelet offers."""
    return context.faults(Kind.SYSFS_UNREADABLE, Kind.HARDWARE_CHANGED)


def devices(context: CheckContext) -> Iterator[Fault]:
    """Whether every device has a zone, and whether that zone is right."""
    context.need_kubelet()
    return context.faults(
        Kind.DEVICE_UNPLACED, Kind.DEVICE_ZONE_CONFLICT, Kind.DEVICE_ZONE_UNKNOWN, Kind.NVML_FAILED
    )
