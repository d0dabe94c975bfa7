"""Builds a Snapshot from sysfs, kubelet and the informers' caches."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from topo_updater.findings import Finding, FindingError, Kind
from topo_updater.host.cores import read_cores
from topo_updater.host.locator import Locator
from topo_updater.host.numa import read_machine
from topo_updater.host.nvidia import GpuProber
from topo_updater.host.tree import Tree
from topo_updater.kubelet.file_names import CPU_STATE, DEVICE_STATE, DRA_STATE, MEMORY_STATE
from topo_updater.kubelet.pod_resources import KubeletInstance, PodResourcesClient
from topo_updater.kubelet.state_files import StateFiles
from topo_updater.nrt.allocatable_cache import AllocatableCache, DeviceSigns
from topo_updater.nrt.dra_reader import DraReader
from topo_updater.nrt.guards import AdmissionGuard, ApiPods, IncompleteReplyError, RestartGuard
from topo_updater.nrt.informers import NodeInformers
from topo_updater.nrt.published import PublishedTopology
from topo_updater.nrt.schema import Nrt
from topo_updater.runtime import Clock, Value
from topo_updater.settings import Settings
from topo_updater.topology.dra import claimed_devices
from topo_updater.topology.history import carry_history
from topo_updater.topology.rules import Inference
from topo_updater.topology.snapshot import Dra, KubeletConfig, Pod, Resources, Snapshot
from topo_updater.topology.static_pods import lacks_mirror_pod


class _Join(NamedTuple):
    """The pods of List and of the API server, and the result of joining them."""

    listed: tuple[Pod, ...]
    api_pods: ApiPods
    joined: tuple[Pod, ...]


class Collector:
    """Takes Snapshots of the node. It remembers the last one, to tell a complete reply from a stale one."""

    def __init__(
        self, settings: Settings, informers: NodeInformers, clock: Clock, *, every_device: bool = False
    ) -> None:
        """With `every_device`, it also locates the devices whose zone kubelet already tells."""
        self._informers = informers
        self.sysfs = Tree(settings.sysfs_root)
        self._procfs = Tree(settings.procfs_root)
        self._kubelet = PodResourcesClient(settings.pod_resources_sockets, settings.max_reply_size, clock)
        self._files = StateFiles(
            settings.kubelet_state_dir, settings.plugins_dir, manager_state=settings.manager_state_files
        )
        self._locator = Locator(self.sysfs, every_device=every_device)
        self._restart_guard = RestartGuard(clock, settings.pod_name)
        self._admission_guard = AdmissionGuard(clock)
        self._previous: Snapshot | None = None
        self._last_join = _Join(listed=(), api_pods=None, joined=())
        self._parsed_nrt: Mapping[str, Any] | None = None
        self._unhealthy: Mapping[str, Mapping[int, int]] = {}
        """The unhealthy devices of `_parsed_nrt`."""
        self.allocatable = AllocatableCache(clock)
        self.gpus = GpuProber(settings.procfs_root, settings.nvidia_driver_root, clock)
        self.dra = DraReader(informers, settings.plugins_registry)
        self.kubelet_instance: Value[KubeletInstance | None] = Value(None)
        """Fires when kubelet first answers, and when it has restarted."""
        self.awaits_gpus = False
        """Whether the last Snapshot has GPU IDs, and was taken before the driver's first answer."""

    def clear_caches(self) -> None:
        """Makes the next Snapshot rest on nothing that was kept."""
        self.allocatable.clear()
        self._locator.clear()

    def hardware(self, config: KubeletConfig | None) -> Snapshot:
        """A Snapshot without kubelet's part. Raises FindingError."""
        machine, findings = read_machine(self.sysfs, self._procfs)
        cores = read_cores(self.sysfs, frozenset[int]().union(*(node.cpus for node in machine)))
        bare = Snapshot(
            node_name=self._informers.node_name,
            machine=machine,
            config=config,
            findings=tuple(findings),
            cores=cores,
        )
        if not (node := self._informers.node.cache.only):
            return bare
        return replace(
            bare,
            node_capacity=node.capacity,
            node_allocatable=node.allocatable,
            node_millicpus=node.millicpus,
            kubelet_minor=node.kubelet_minor,
        )

    def collect(
        self,
        config: KubeletConfig | None,
        inference: Inference,
        last_nrt: Nrt | None,
        *,
        stay_connected: bool = False,
    ) -> Snapshot:
        """A whole Snapshot. Raises FindingError or IncompleteReplyError.

        `last_nrt` tells which resources are bound to zones. Without it, the published object does.
        `stay_connected` is for a caller that will soon call again.
        """
        dra = self.dra.dra.value or Dra(is_complete=False)
        try:
            snapshot, unreadable = self._ask_kubelet(replace(self.hardware(config), dra=dra))
        except FindingError:
            stay_connected = False  # gRPC's own back-off must not outlast ours
            raise
        finally:
            if not stay_connected:
                self._kubelet.close()
        snapshot = self._locate_devices(snapshot, inference, unreadable)
        history = carry_history(self._previous, snapshot, self._unhealthy_devices(last_nrt))
        self._previous = replace(snapshot, history=history)
        return self._previous

    def _locate_devices(
        self, snapshot: Snapshot, inference: Inference, unreadable: list[Finding]
    ) -> Snapshot:
        """Adds the devices' locations and the findings, and tells the readers which claims and GPUs exist."""
        offered = snapshot.allocatable or Resources()
        gpus = self.gpus.inventory.value
        devices = self._locator.locate(offered.devices, snapshot.machine, inference, gpus)
        dra_devices = self._locator.locate_dra(snapshot.dra.devices, snapshot.machine, gpus)
        self.dra.claims.set(frozenset(claimed.claim for claimed in claimed_devices(snapshot)))
        gpu_names = self._locator.gpu_names
        self.gpus.names.set(gpu_names)
        self.awaits_gpus = bool(gpu_names) and not gpus.has_answered
        findings = [*snapshot.findings, *unreadable, *self._kubelet.findings()]
        findings += _contradictions(snapshot.config, offered)
        if gpus.unknown(gpu_names):
            findings += gpus.findings
        return replace(
            snapshot,
            allocatable=replace(offered, devices=devices),
            dra=replace(snapshot.dra, devices=dra_devices),
            findings=tuple(findings),
        )

    def _unhealthy_devices(self, last_nrt: Nrt | None) -> Mapping[str, Mapping[int, int]]:
        """What the last object says about unhealthy devices.

        Most scans get the very same object as the scan before. Nobody changes an object in place, so it is
        parsed only once.
        """
        nrt: Mapping[str, Any] | None = last_nrt
        published = self._informers.nrt.cache.only
        if not nrt and published:
            nrt = published.content
        if not nrt:
            return {}
        if nrt is not self._parsed_nrt:
            self._unhealthy = PublishedTopology.of(nrt).unhealthy_devices()
            self._parsed_nrt = nrt
        return self._unhealthy

    def _ask_kubelet(self, snapshot: Snapshot) -> tuple[Snapshot, list[Finding]]:
        """Adds kubelet's replies and state files. Also returns a finding for each unreadable file.

        The guards rely on the order of these reads.
        """
        instance, listed = self._kubelet.list_pods()
        self.kubelet_instance.set(instance)
        api_pods = self._informers.pods.cache.items
        snapshot = replace(snapshot, pods=self._with_api_fields(listed, api_pods))
        self._admission_guard.check(snapshot, self._previous, api_pods)

        checkpoint = self._files.checkpoint_identity()
        needs_static_requests = api_pods is not None and any(
            lacks_mirror_pod(pod, snapshot.node_name) for pod in snapshot.pods
        )
        state, unreadable = self._files.read(static_requests=needs_static_requests)
        if instance != self._restart_guard.trusted:
            self.allocatable.clear()
        node = self._informers.node.cache.only
        node_allocatable = self._informers.lasting(node, snapshot.node_allocatable or {}) if node else None
        signs = DeviceSigns(
            plugin_sockets=self._files.plugin_sockets(),
            node_allocatable=node_allocatable,
            state=state,
            checkpoint=checkpoint,
        )
        offered = self.allocatable.get(partial(self._kubelet.allocatable, instance), signs)
        if not instance.is_current():
            raise IncompleteReplyError
        snapshot = replace(snapshot, allocatable=offered, state=state)
        self._restart_guard.check(instance, snapshot, self._previous, api_pods)
        return snapshot, self._about_managers_in_use(unreadable, offered, dra=bool(snapshot.dra.devices))

    def _with_api_fields(self, listed: tuple[Pod, ...], api_pods: ApiPods) -> tuple[Pod, ...]:
        """Adds to the pods of List what only the API server knows.

        A pod that has left the API server, and not yet List, keeps the fields that it had.
        """
        if (listed, api_pods) == (self._last_join.listed, self._last_join.api_pods):
            return self._last_join.joined
        previous_pods = {pod.key: pod for pod in self._previous.pods} if self._previous else {}
        pods = []
        for pod in listed:
            api_pod = api_pods.get(pod.key) if api_pods else None
            source = api_pod or previous_pods.get(pod.key) or pod
            pods.append(
                Pod(
                    namespace=pod.namespace,
                    name=pod.name,
                    containers=pod.containers,
                    uid=source.uid,
                    finished=source.finished,
                    requests=source.requests,
                    priority=source.priority,
                    pending=api_pod.pending if api_pod else api_pods is not None,
                    resources=pod.resources,
                )
            )
        self._last_join = _Join(listed, api_pods, tuple(pods))
        return self._last_join.joined

    def _about_managers_in_use(
        self, faults: Mapping[str, Finding], offered: Resources, *, dra: bool
    ) -> list[Finding]:
        """Keeps the findings about the state files of those managers that have something to hand out."""
        # kubelet offers its very first devices a moment before it creates their checkpoint.
        previous_offer = self._previous.allocatable if self._previous else None
        devices = (previous_offer or offered).devices
        in_use = {
            CPU_STATE: offered.cpus,
            MEMORY_STATE: offered.memory,
            DEVICE_STATE: devices,
            DRA_STATE: dra,
        }
        return [finding for name, finding in faults.items() if in_use.get(name)]


def _contradictions(config: KubeletConfig | None, offered: Resources) -> list[Finding]:
    """Files that are wrong about kubelet's CPU or memory manager may be wrong about its policy too."""
    if not (config and config.from_files):
        return []
    wrong = []
    if config.manages_cpu != bool(offered.cpus):
        wrong.append("CPU")
    if config.manages_memory != bool(offered.memory):
        wrong.append("memory")
    if not wrong:
        return []
    managers = " and ".join(wrong)
    message = (
        f"kubelet's {managers} manager policy is not the one in its config files, "
        f"so its Topology Manager policy may not be {config.policy} either"
    )
    fix = "Let us read /configz, or give --kubelet-config-dir or --topology-manager-policy"
    return [Finding(kind=Kind.KUBELET_CONFIG_UNCERTAIN, subject="kubelet", message=message, fix=fix)]
