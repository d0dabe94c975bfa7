"""Wires the daemon together. docs/architecture.md tells the same story in words.

Each `manager.add(name, reconciler, *signals)` gives a reconciler a thread, and lists all that wakes it. A
Value is a signal too: it fires when the reconciler that owns it publishes something new.
"""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

import structlog

from topo_updater import __version__
from topo_updater.agent.election import LeaderElector, LeaderOnly
from topo_updater.agent.events import EventRecorder
from topo_updater.agent.gauges import Gauges
from topo_updater.agent.host_events import HostEvents
from topo_updater.cluster.client import Client
from topo_updater.cluster.config_maps import ConfigMapInformers
from topo_updater.config.file import Config, uses_mock
from topo_updater.config.reloader import ConfigReloader
from topo_updater.karpenter.stranded_node import StrandedNodeReporter
from topo_updater.mock.advertiser import Advertised, Advertiser
from topo_updater.mock.config import Mock
from topo_updater.mock.inputs import MockInputs, read_device_config
from topo_updater.mock.node_status import NodeStatusWriter
from topo_updater.mock.observer import MockObserver
from topo_updater.mock.plugins import Plugins
from topo_updater.mock.taint_remover import TaintRemover
from topo_updater.nrt.collector import Collector
from topo_updater.nrt.config import NrtConfig
from topo_updater.nrt.informers import NodeInformers
from topo_updater.nrt.kubelet_config import KubeletConfigReader
from topo_updater.nrt.publisher import Publisher
from topo_updater.nrt.scanner import Scanner
from topo_updater.refusals.explainer import RefusalExplainer
from topo_updater.runtime import Manager, Reconciler, Signal, Value, Wakeup, timings
from topo_updater.runtime.loop import Loop
from topo_updater.runtime.metrics import REGISTRY
from topo_updater.runtime.server import Server
from topo_updater.settings import Settings
from topo_updater.slots.annotation import empty_node_slots
from topo_updater.slots.counts import Slots
from topo_updater.slots.keeper import ShapeConfig, SlotKeeper
from topo_updater.webhook.steering.janitor import LabelJanitor

log = structlog.get_logger()


class Agent:
    """The daemon of one node."""

    def __init__(self, settings: Settings, manager: Manager) -> None:
        self._settings = settings
        self._manager = manager
        self._cleanup = ExitStack()
        self._advertised = Value(Advertised())
        self._slots: Value[Mapping[str, Slots]] = Value({})

        self._host = HostEvents(settings, manager)
        self._config = self._add_config_reloader()
        self._informers = self._add_informers()
        self._scanner = self._add_scanner()
        self._publisher = Publisher(
            manager, self._informers, self._scanner.desired_nrt, settings.follow_up_writes
        )
        self._leads = self._add_publisher()
        if self._informers.client.is_configured and not settings.oneshot:
            self._add_events()
            self._add_label_janitor()
            self._slots = self._add_slots()
            self._add_mock()

    def _add_config_reloader(self) -> Value[Config]:
        reloader = ConfigReloader(self._settings.config, self._manager.clock)
        self._manager.add("config reloader", reloader, self._host.config_file, self._manager.resync)
        return reloader.config

    def _add_informers(self) -> NodeInformers:
        settings = self._settings
        manager = self._manager
        needs_api = not settings.no_publish or uses_mock(settings, self._config.value)
        client = Client(settings.kubeconfig, manager.clock, optional=not needs_api, retries=False)
        informers = NodeInformers(
            client,
            settings.require_node_name(),
            with_nrt=not settings.no_publish,
            follows_pods=empty_node_slots,
        )
        informers.changed.subscribe(lambda: manager.findings.report("informers", informers.findings()))
        informers.start(manager)
        return informers

    def _add_scanner(self) -> Scanner:
        manager = self._manager
        informers = self._informers
        host = self._host

        # The slow sources have loops of their own, so that a scan never waits for them.
        collector = Collector(self._settings, informers, manager.clock)
        manager.add("GPU prober", collector.gpus, collector.gpus.names)
        self._cleanup.callback(collector.gpus.close)
        collector.dra.start(manager, host.plugins_registry)
        kubelet = KubeletConfigReader(self._settings, informers)
        changed = Signal(kubelet.sources, host.kubelet_config_file)
        is_back = Signal(collector.kubelet_instance, informers.recovered)
        manager.add("reader of kubelet's configuration", kubelet, changed, reset_on=is_back)

        # When a pod starts or ends, kubelet writes its files and the pod informer sees it.
        node_event = Signal(host.kubelet_files, informers.admitted_pods, informers.node_resources)
        full_scan = Signal(manager.resync, host.hotplug)
        config: Value[NrtConfig] = Value.derived(self._config, lambda: self._config.value)
        # The two Wakeups tell the scanner which of these woke it.
        scanner = Scanner(
            manager,
            self._settings,
            collector,
            informers,
            config,
            kubelet.config,
            Wakeup(node_event),
            Wakeup(full_scan),
        )
        new_input = Signal(
            config, kubelet.config, collector.gpus.inventory, collector.dra.dra, informers.synced
        )
        manager.add("scanner", scanner, node_event, full_scan, new_input)
        return scanner

    def _add_publisher(self) -> Value[bool | None]:
        """Returns whether this daemon is the one that writes the object."""
        settings = self._settings
        leads: Value[bool | None] = Value(True)
        if settings.no_publish:
            return leads
        if not settings.oneshot:
            leads = self._elect(
                "the NodeResourceTopology", settings.pod_resources_sockets[-1].parent, lambda: True
            )
        # It writes when the scanner wants another object, or the API server has another one. A Node that is
        # made anew changes `node_resources`, and must become the object's owner.
        observed = Signal(self._informers.nrt.changed, self._informers.node_resources, self._manager.resync)
        self._add_writer("publisher", self._publisher, leads, self._scanner.desired_nrt, observed)
        return leads

    def _add_events(self) -> None:
        manager = self._manager
        informers = self._informers
        recorder = EventRecorder(manager, informers.client, informers.node_name)
        manager.add("sender of Events", recorder, manager.findings)
        kubelet_instance = self._scanner.collector.kubelet_instance
        explainer = RefusalExplainer(manager, informers, self._scanner.scan, kubelet_instance)
        manager.add("explainer of refusals", explainer, informers.pods.changed, self._scanner.scan)

    def _add_label_janitor(self) -> None:
        desired_nrt = self._scanner.desired_nrt
        janitor = LabelJanitor(self._informers, desired_nrt)
        self._manager.add(
            "janitor of the webhook's labels", janitor, self._informers.pods.changed, desired_nrt
        )

    def _add_slots(self) -> Value[Mapping[str, Slots]]:
        manager = self._manager
        informers = self._informers
        scanner = self._scanner
        shapes: Value[ShapeConfig] = Value.derived(self._config, lambda: self._config.value.mock)
        keeper = SlotKeeper(manager, informers, shapes, scanner.scan, scanner.problem)
        inputs = Signal(shapes, informers.node.changed, informers.pods.changed, scanner.scan, scanner.problem)
        manager.add("counter of slots", keeper, inputs)
        manager.add(
            "reporter of a stranded node", StrandedNodeReporter(manager, informers), informers.node.changed
        )
        return keeper.slots

    def _add_mock(self) -> None:
        settings = self._settings
        manager = self._manager
        informers = self._informers
        if settings.device_config_file and settings.device_config_file.exists():
            read_device_config(settings.device_config_file)  # raises, so that a wrong file stops the start
        config = Value.derived(self._config, lambda: self._config.value.mock)
        node = informers.node.changed
        status = NodeStatusWriter(informers, manager.clock)

        def writes_node() -> bool:  # a daemon without mock resources must not keep one with them waiting
            has_something_to_withdraw = bool(status.target.value and status.may_write.value)
            return uses_mock(settings, self._config.value) or has_something_to_withdraw

        leads = self._elect(
            "the Node", settings.plugins_dir, writes_node, config, status.target, status.may_write
        )
        status_loop = self._add_writer(
            "writer of the Node's status", status, leads, status.target, status.served_by_plugin, node
        )
        advertiser = self._add_advertiser(config, status, status_loop)

        why_not_published = (lambda: None) if settings.no_publish else self._why_not_ready
        remover = TaintRemover(manager, informers, config, advertiser.desired, why_not_published)
        published = Signal(self._scanner.problem, self._publisher.status, self._leads)
        self._add_writer(
            "remover of the startup taint", remover, leads, config, node, advertiser.desired, published
        )

    def _add_advertiser(self, config: Value[Mock], status: NodeStatusWriter, status_loop: Loop) -> Advertiser:
        manager = self._manager
        informers = self._informers
        host = self._host
        scan = self._scanner.scan
        config_maps = ConfigMapInformers(informers.client, manager, informers.recovered)
        inputs = MockInputs(self._settings, config_maps, host.watch_devices)
        observer = MockObserver(self._settings.plugins_dir)
        plugins = Plugins(self._settings.plugins_dir, manager.clock)
        advertiser = Advertiser(
            manager, informers, config, scan, self._slots, inputs, observer, plugins, status
        )
        files = Signal(host.device_config_file, host.device_files)
        desired = Signal(config, informers.node.changed, self._slots, config_maps.changed, files)
        observed = Signal(host.kubelet_files, informers.pods.changed, scan, plugins.streams, status.may_write)
        loop = manager.add("advertiser of mock resources", advertiser, desired, observed)
        self._advertised = advertiser.advertised

        def shut_down() -> None:
            loop.stop(timings.SHUTDOWN_WAIT)
            status_loop.stop()
            plugins.close()
            status.hold_back_new_pods()

        self._cleanup.callback(shut_down)
        return advertiser

    def _elect(
        self, what: str, folder: Path, is_candidate: Callable[[], bool], *on: Signal
    ) -> Value[bool | None]:
        """Of two daemons on one node, only the one that holds the folder's lock writes `what`."""
        elector = LeaderElector(what, folder, self._informers, is_candidate)
        self._manager.add(f"elector for {what}", elector, self._informers.synced, *on)
        return elector.is_leader

    def _add_writer(self, name: str, writer: Reconciler, leads: Value[bool | None], *on: Signal) -> Loop:
        return self._manager.add(
            name, LeaderOnly(leads, writer), leads, *on, reset_on=self._informers.recovered
        )

    def run(self) -> int:
        """Runs until SIGTERM or SIGINT, or with --oneshot until the object is written. Returns the status.

        The object and the values in the Node's status stay, so that a restart disturbs no scheduler.
        """
        settings = self._settings
        manager = self._manager
        if settings.port and not settings.oneshot:
            pods = self._informers.pods
            REGISTRY.register(
                Gauges(manager, self._scanner.scan, pods, self._advertised, self._slots, self._why_not_ready)
            )
            probes = {"/healthz": manager.why_not_alive, "/readyz": self._why_not_ready}
            server = Server(settings.bind_address, settings.port, probes)
            manager.add_reader(server, server.handle_request)
        log.info("started", version=__version__, node=settings.node_name)
        with self._cleanup:
            manager.start()
            if not settings.oneshot:
                manager.run(settings.sleep_interval)
                log.info("stopping")
            elif not manager.wait_until(self._is_done, timings.ONESHOT_TIMEOUT):
                log.error("gave up", reason=self._why_not_ready())
                return 1
        return 0

    def _why_not_ready(self) -> str | None:
        problem = self._scanner.problem.value
        # A daemon that stands by is ready, since a rolling update stops the leader only then.
        is_not_ours = self._settings.no_publish or self._leads.value is False
        return problem if problem or is_not_ours else self._publisher.why_not_current()

    def _is_done(self) -> bool:
        scan = self._scanner.scan.value
        if scan is None or scan.awaits_gpus:
            return False
        is_written = self._settings.no_publish or scan.nrt == self._publisher.status.value.published
        return is_written and not self._why_not_ready()
