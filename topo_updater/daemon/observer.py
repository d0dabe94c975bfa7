"""Take one Snapshot of the node, or say why none can be trusted now."""

from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial

from topo_updater.cluster.node_watches import NodeWatches
from topo_updater.cluster.objects import ApiPod
from topo_updater.config.settings import Settings
from topo_updater.daemon.doubt import AdmissionGuard, RestartGuard, UnsettledError
from topo_updater.daemon.large_reply import LargeReply
from topo_updater.findings import Finding
from topo_updater.host.locator import Locator
from topo_updater.host.numa import read_machine
from topo_updater.host.nvidia import NvidiaInventory
from topo_updater.host.tree import Tree
from topo_updater.kubelet.pod_resources import KubeletInstance, PodResourcesClient
from topo_updater.kubelet.state_files import CPU_STATE, DEVICE_STATE, MEMORY_STATE, StateFiles
from topo_updater.topology.history import carry_history
from topo_updater.topology.rules import Inference
from topo_updater.topology.snapshot import KubeletConfig, Pod, Resources, Snapshot


class Observer:
    def __init__(
        self,
        settings: Settings,
        watches: NodeWatches | None,
        on_gpus: Callable[[], None] = lambda: None,
        on_new_kubelet: Callable[[], None] = lambda: None,
        *,
        every_device: bool = False,
    ) -> None:
        self._node_name = settings.node_name
        self._watches = watches
        self._on_new_kubelet = on_new_kubelet
        self.sysfs, self._procfs = Tree(settings.sysfs_root), Tree(settings.procfs_root)
        self._kubelet = PodResourcesClient(settings.pod_resources_sockets, settings.max_reply_size)
        self._files = StateFiles(settings.kubelet_state_dir, settings.plugins_dir)
        self.nvidia = NvidiaInventory(settings.procfs_root, settings.nvidia_driver_root, on_gpus)
        self._locator = Locator(self.sysfs, self.nvidia, every_device=every_device)
        self._restart, self._admission = RestartGuard(), AdmissionGuard()
        self._instance: KubeletInstance | None = None
        self._large_reply = LargeReply()
        self._previous: Snapshot | None = None

    def forget(self) -> None:
        """Make the next Snapshot rest on nothing that was cached."""
        self._large_reply.forget()
        self._locator.forget()

    @property
    def awaits_gpus(self) -> bool:
        return self._locator.names_gpus and not self.nvidia.has_answered

    def expects_a_pod(self) -> bool:
        api_pods = self._watches.pods.view.items if self._watches else None
        return self._admission.expects(api_pods or {}, self._files.has_pod_directory)

    def expires_in(self) -> float | None:
        return self._large_reply.expires_in()

    def ask_for_gpus(self) -> float | None:
        return self.nvidia.want(self._locator.unknown_gpus)

    def hardware(self, config: KubeletConfig | None) -> Snapshot:
        machine, findings = read_machine(self.sysfs, self._procfs)
        node = self._watches.node.view.only if self._watches else None
        return Snapshot(
            self._node_name,
            machine,
            config,
            node_capacity=node.capacity if node else None,
            node_allocatable=node.allocatable if node else None,
            node_millicpus=node.millicpus if node else 0,
            findings=tuple(findings),
        )

    def observe(
        self, config: KubeletConfig | None, inference: Inference, zone_bound: Collection[str]
    ) -> Snapshot:
        """Raises FindingError or UnsettledError."""
        with closing(self._kubelet):
            return self._observe(config, inference, zone_bound)

    def _observe(
        self, config: KubeletConfig | None, inference: Inference, zone_bound: Collection[str]
    ) -> Snapshot:
        """The order of the reads matters: see the guards."""
        snapshot = self.hardware(config)
        pod_directories = self._files.pod_directories()
        instance, listed = self._kubelet.list_pods()
        if self._instance not in (None, instance):
            self._on_new_kubelet()
        self._instance = instance
        api_pods = self._watches.pods.view.items if self._watches else None
        snapshot = replace(snapshot, pods=self._identify(listed, api_pods or {}))
        self._admission.check(snapshot, self._previous, None if api_pods is None else pod_directories)

        checkpoint = self._files.checkpoint_identity()
        state, unreadable = self._files.read()
        if instance != self._restart.trusted:
            self._large_reply.forget()
        sockets = self._files.plugin_sockets()
        fetch = partial(self._kubelet.allocatable, instance)
        offered = self._large_reply.get(fetch, sockets, snapshot.node_allocatable, state, checkpoint)
        if not instance.is_current():
            raise UnsettledError
        snapshot = replace(snapshot, allocatable=offered, state=state)
        self._restart.check(instance, snapshot, self._previous, api_pods)

        devices = self._locator.locate(offered.devices, snapshot.machine, inference)
        nvml = self.nvidia.findings if self._locator.unknown_gpus else ()
        snapshot = replace(
            snapshot,
            allocatable=replace(offered, devices=devices),
            findings=(*snapshot.findings, *self._that_matter(unreadable, offered), *nvml),
        )
        self._previous = replace(snapshot, history=carry_history(self._previous, snapshot, zone_bound))
        return self._previous

    def _identify(self, listed: tuple[Pod, ...], api_pods: Mapping[str, ApiPod]) -> tuple[Pod, ...]:
        """A pod that has left the API server, and not yet List, stays who it was."""
        earlier = {pod.key: pod for pod in self._previous.pods} if self._previous else {}
        known = ((pod, api_pods.get(pod.key) or earlier.get(pod.key) or pod) for pod in listed)
        return tuple(
            Pod(pod.namespace, pod.name, pod.containers, its.uid, its.finished, its.requests)
            for pod, its in known
        )

    def _that_matter(self, unreadable: Mapping[str, Finding], offered: Resources) -> list[Finding]:
        # kubelet offers its very first devices a moment before it creates their checkpoint.
        before = self._previous.allocatable if self._previous else offered
        in_use = {
            CPU_STATE: offered.cpus,
            MEMORY_STATE: offered.memory,
            DEVICE_STATE: before and before.devices,
        }
        return [finding for name, finding in unreadable.items() if in_use[name]]
