"""Checks of the node itself."""

from collections.abc import Iterator

from topo_updater.commands.checks.exam import Exam, Fault, SkippedError
from topo_updater.findings import Kind


def kubelet_socket(exam: Exam) -> Iterator[Fault]:
    if not exam.snapshot.machine:
        raise SkippedError("sysfs was not read")
    return exam.faults(Kind.KUBELET_UNREACHABLE, Kind.KUBELET_STARTING, Kind.KUBELET_REPLY_TOO_LARGE)


def kubelet_state(exam: Exam) -> Iterator[Fault]:
    exam.need_kubelet()
    return exam.faults(Kind.KUBELET_STATE_UNREADABLE)


def kubelet_config(exam: Exam) -> Iterator[Fault]:
    yield from exam.faults(Kind.KUBELET_CONFIG_UNREADABLE)
    config, offered = exam.snapshot.config, exam.snapshot.allocatable
    unexplained = (
        config
        and offered
        and (bool(offered.cpus) > config.manages_cpu or bool(offered.memory) > config.manages_memory)
    )
    if unexplained and not (
        exam.look.settings.topology_manager_policy or exam.look.config.kubelet.topology_manager_policy
    ):
        yield Fault(
            "kubelet pins CPUs or memory, and the config that we read does not say so",
            "Its policy may be wrong too. Let us read /configz: see kubelet.grantNodesProxy in the chart",
        )


def sysfs(exam: Exam) -> Iterator[Fault]:
    return exam.faults(Kind.SYSFS_UNREADABLE, Kind.HARDWARE_CHANGED)


def devices(exam: Exam) -> Iterator[Fault]:
    exam.need_kubelet()
    return exam.faults(
        Kind.DEVICE_UNPLACED, Kind.DEVICE_ZONE_CONFLICT, Kind.DEVICE_ZONE_UNKNOWN, Kind.NVML_FAILED
    )
