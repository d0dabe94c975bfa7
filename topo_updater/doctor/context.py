"""What the checks share."""

from collections.abc import Iterator
from functools import cached_property

from topo_updater.cluster.config_maps import ConfigMapInformers
from topo_updater.cluster.objects import ApiNode
from topo_updater.doctor.results import Fault, SkippedError
from topo_updater.dump.inspection import NodeInspection
from topo_updater.findings import Kind
from topo_updater.mock.desired import DesiredState
from topo_updater.mock.inputs import MockInputs
from topo_updater.nrt.informers import NodeInformers
from topo_updater.slots.counter import SlotCounts
from topo_updater.topology.accounting import compute_usage


class CheckContext:
    """The Snapshot that all checks look at. A method raises SkippedError if its data was not read."""

    def __init__(self, inspection: NodeInspection) -> None:
        self.inspection = inspection
        self.settings = inspection.settings
        self.config = inspection.config
        self.snapshot = inspection.snapshot()
        self._findings = compute_usage(self.snapshot, inspection.rules).findings

    def faults(self, *kinds: Kind) -> Iterator[Fault]:
        """The Snapshot's findings of these kinds."""
        return (Fault.of(finding) for finding in self._findings if finding.kind in kinds)

    def api(self) -> NodeInformers:
        """The caches and the client of the API server."""
        if any(self.faults(Kind.API_UNREACHABLE)):
            raise SkippedError("the API server was not reached")
        return self.inspection.informers

    def node(self) -> ApiNode:
        """This node's Node object."""
        node = self.api().node.cache.only
        if node is None:
            raise SkippedError("the Node was not read")
        return node

    def need_kubelet(self) -> None:
        """Skips the check unless kubelet has answered."""
        if self.snapshot.allocatable is None:
            raise SkippedError("kubelet was not reached")

    @cached_property
    def desired(self) -> DesiredState:
        """The mock resources that the daemon would want."""
        inputs = MockInputs(self.settings, ConfigMapInformers(self.api().client))
        return inputs.desired(self.config.mock, self.node(), self.snapshot, self.slots.slots)

    @cached_property
    def slots(self) -> SlotCounts:
        """The slots that the daemon would count."""
        return self.inspection.slots(self.snapshot)
