"""The metrics that are read from the reconcilers' published values at each scrape. The names are public."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from topo_updater.admission.split_pods import Machines, split_pods
from topo_updater.cluster.informer import Informer
from topo_updater.cluster.objects import ApiPod
from topo_updater.findings import Kind
from topo_updater.mock.advertiser import Advertised
from topo_updater.nodes.stranded import USUAL_SIZES, stranded_devices
from topo_updater.nrt.published import PublishedTopology
from topo_updater.nrt.scanner import Scan
from topo_updater.runtime import Manager, Value
from topo_updater.runtime.metrics import gauge
from topo_updater.slots.counts import Slots
from topo_updater.topology.requests import PodRequests
from topo_updater.topology.usage import Zone, zone_name

_SLOTS = {
    "free": "Further pods of a shape that kubelet would admit.",
    "requested": "Slots that the node's pods ask for.",
    "empty_node": "Slots if the node ran only its DaemonSets.",
}


@dataclass(eq=False)
class Gauges(Collector):
    """A Prometheus collector for the daemon's current state."""

    manager: Manager
    scan: Value[Scan | None]
    pods: Informer[ApiPod]
    advertised: Value[Advertised]
    slots: Value[Mapping[str, Slots]]
    why_not_ready: Callable[[], str | None]

    def __post_init__(self) -> None:
        self._started_at = self.manager.clock.now()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Called by the registry, on the thread of the HTTP request."""
        scan = self.scan.value
        advertised = self.advertised.value
        age = self.manager.clock.now() - (scan.began if scan else self._started_at)
        yield gauge("last_scan_age_seconds", "Time since the last good scan.", {(): age})
        yield gauge("ready", "1 while /readyz answers 200.", {(): 0 if self.why_not_ready() else 1})
        # No sample for a kind at 0, since those would add 100,000 series to a fleet of 5,000 nodes.
        kinds = Counter((finding.kind,) for finding in self.manager.findings.value)
        yield gauge("findings", "Findings that hold now.", kinds, "kind")
        misaligned = kinds[Kind.CONTAINER_MISALIGNED,]
        yield gauge("misaligned_containers", "Containers with a device in a far zone.", {(): misaligned})
        yield gauge("mock_count", "What is advertised.", advertised.counts, "resource", "transport")
        yield gauge("watched_references", "ConfigMaps watched.", {(): advertised.config_maps})
        yield from _slot_gauges(self.slots.value)
        config = scan.snapshot.config if scan else None
        policy = {(config.policy, config.scope): 1} if config else {}
        yield gauge("policy_info", "kubelet's Topology Manager settings.", policy, "policy", "scope")
        yield from self._model_gauges(scan)
        yield from _zone_gauges(scan.usage.zones if scan else ())

    def _model_gauges(self, scan: Scan | None) -> Iterator[GaugeMetricFamily]:
        """The model works on the object here, so that the figures are those of `nodes` and `explain`."""
        stranded: dict[tuple[str, ...], int] = {}
        pods: dict[tuple[str, ...], int] = {}
        devices: dict[tuple[str, ...], int] = {}
        if scan and (topology := PublishedTopology.of(scan.nrt)).config:
            snapshot = scan.snapshot
            machines: Machines = partial(
                topology.machines, snapshot.node_capacity or {}, snapshot.kubelet_minor
            )
            resources = topology.aligned_devices()
            for row in stranded_devices(machines, resources, USUAL_SIZES):
                stranded[row.resource, str(row.size)] = row.stranded
            split = list(split_pods(snapshot, scan.rules, machines, self._requests_of))
            pods[()] = len(split)
            devices = {(name,): sum(pod.devices.get(name, 0) for pod in split) for name in resources}
        yield gauge(
            "stranded_devices", "Free, and of no use to a pod of this size.", stranded, "resource", "size"
        )
        yield gauge("split_pods", "Pods that are split over zones, and could have been aligned.", pods)
        yield gauge("split_pod_devices", "Devices that those split pods hold.", devices, "resource")

    def _requests_of(self, key: str) -> PodRequests | None:
        pod = (self.pods.cache.items or {}).get(key)
        return pod.by_container if pod and not pod.finished else None


def _slot_gauges(by_name: Mapping[str, Slots]) -> Iterator[GaugeMetricFamily]:
    for field, text in _SLOTS.items():
        counts = {(name,): getattr(slots, field) for name, slots in by_name.items()}
        known = {labels: count for labels, count in counts.items() if count is not None}
        yield gauge(f"slots_{field}", text, known, "resource")


def _zone_gauges(zones: Sequence[Zone]) -> Iterator[GaugeMetricFamily]:
    of_drivers = {(zone_name(zone.id), driver): info for zone in zones for driver, info in zone.dra.items()}
    for field in ("capacity", "available"):
        counts = {labels: getattr(info, field) for labels, info in of_drivers.items()}
        yield gauge(f"zone_dra_{field}", f"A DRA driver's {field} count in a zone.", counts, "zone", "driver")
    of_resources = {
        (zone_name(zone.id), name): info for zone in zones for name, info in zone.resources.items()
    }
    for field in ("capacity", "allocatable", "available"):
        amounts = {labels: getattr(info, field) for labels, info in of_resources.items()}
        yield gauge(f"zone_{field}", f"A resource's {field} amount in a zone.", amounts, "zone", "resource")
