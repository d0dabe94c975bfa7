"""What the checks share."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from topo_updater.cluster.client import Client
from topo_updater.cluster.node_watches import NodeWatches
from topo_updater.cluster.objects import ApiNode
from topo_updater.commands.look import Look
from topo_updater.daemon.mock_inputs import MockInputs, Wanted
from topo_updater.findings import Finding, Kind
from topo_updater.topology.accounting import compute_usage
from topo_updater.topology.snapshot import Snapshot


class Fault(NamedTuple):
    message: str
    fix: str

    @classmethod
    def of(cls, finding: Finding) -> "Fault":
        return cls(finding.message, finding.fix or "See the troubleshooting guide")


class SkippedError(Exception):
    """Says why a check does not apply, or cannot be made."""


@dataclass
class Exam:
    look: Look
    snapshot: Snapshot

    def faults(self, *kinds: Kind) -> Iterator[Fault]:
        return (Fault.of(finding) for finding in self.findings if finding.kind in kinds)

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        return compute_usage(self.snapshot, self.look.rules).findings

    def api(self) -> tuple[Client, NodeWatches]:
        if not (self.look.client and self.look.watches) or any(self.faults(Kind.API_UNREACHABLE)):
            raise SkippedError("the API server was not reached")
        return self.look.client, self.look.watches

    def node(self) -> ApiNode:
        node = self.api()[1].node.view.only
        if node is None:
            raise SkippedError("the Node was not read")
        return node

    def need_kubelet(self) -> None:
        if self.snapshot.allocatable is None:
            raise SkippedError("kubelet was not reached")

    @cached_property
    def wanted(self) -> Wanted:
        inputs = MockInputs(self.look.settings, self.api()[0], None)
        return inputs.wanted(self.look.config.mock, self.node(), {zone.id for zone in self.snapshot.machine})
