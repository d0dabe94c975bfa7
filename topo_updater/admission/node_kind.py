"""What a kind of node does to a shape, whichever pods the node has.

The rest of the model decides on one state of one node. These rules hold for every state, so that a new pod
can be judged without a look at each node. They may flag a shape that is never refused, but never miss one
that is: tests/unit/admission/test_node_kind.py compares them with the model.
"""

from typing import NamedTuple

from topo_updater.admission import versions
from topo_updater.admission.cpu_manager import exclusive_cpus
from topo_updater.admission.shape import Shape, alignable_amounts
from topo_updater.topology.cpus import FULL_PCPUS_ONLY
from topo_updater.topology.requests import ContainerRequests, is_extended, peak
from topo_updater.topology.snapshot import STRICT_POLICIES, KubeletConfig, is_memory


class NodeKind(NamedTuple):
    """What tells whether a node aligns a shape, whichever pods it has. A large cluster has a few kinds."""

    config: KubeletConfig
    aligned: frozenset[str]
    """The resources that kubelet hands out by zone."""
    has_several_zones: bool = True
    unevenly_placed: frozenset[str] = frozenset()
    """The aligned resources that have a device on no zone, or on several."""

    @classmethod
    def strictest_for(cls, shape: Shape) -> "NodeKind":
        """A kind that aligns all of the shape. It stands for nodes that an autoscaler has yet to launch."""
        config = KubeletConfig("single-numa-node", manages_cpu=True, manages_memory=True)
        return cls(config, frozenset(shape.requests.total()))

    def taken_by(self, shape: Shape, minor: int | None = None) -> list[ContainerRequests]:
        """What the shape takes from the zones of such a node, container by container, with whole CPUs."""
        requests = shape.requests
        if not (requests.containers or requests.pod_level):  # as for most pods
            return []
        if not versions.READS_POD_LEVEL_RESOURCES.holds_in(minor or versions.DEFAULT_MINOR):
            requests = requests.without_pod_level()
        is_passed_over = bool(requests.pod_level) and not self.config.pod_level_managers
        pins = requests.guaranteed and not is_passed_over
        parts = list(requests.containers)
        if requests.pod_level and pins and self.config.scope == "pod" and self.config.policy != "none":
            parts = [ContainerRequests("", "app", peak(parts) | alignable_amounts(requests.pod_level, pins))]
        taken = []
        for part in parts:
            amounts = {
                name: exclusive_cpus(amount) if name == "cpu" else amount
                for name, amount in part.amounts.items()
                if name in self.aligned and (pins or is_extended(name))
            }
            if amounts:
                taken.append(ContainerRequests(part.name, part.role, amounts))
        return taken

    def zone_bound_part(self, shape: Shape) -> Shape:
        """The shape without the resources that kubelet takes from any zone if it must."""
        if self._is_strict(shape.requests.must_be_aligned):
            return shape
        from_anywhere = {name for name in shape.requests.total() if is_extended(name)}
        if FULL_PCPUS_ONLY not in self.config.options:
            from_anywhere.add("cpu")
        return Shape.of(shape.requests.without_resources(from_anywhere))

    def may_refuse_any(self, *, must_be_aligned: bool = False) -> bool:
        """Whether `may_refuse` holds for some shape that has this wish."""
        may_misalign = self.has_several_zones or bool(self.unevenly_placed)
        is_strict = may_misalign and self._is_strict(must_be_aligned)
        return is_strict or "memory" in self.aligned or FULL_PCPUS_ONLY in self.config.options

    def may_refuse(self, shape: Shape) -> bool:
        """Whether such a node, in some state, refuses the shape although its totals have room.

        A single CPU or device always fits some zone, unless the free devices have no single zone. Memory may
        be split up among the zones under any policy.
        """
        taken = self.taken_by(shape)
        total = peak(taken)
        if "cpu" in total and FULL_PCPUS_ONLY in self.config.options:
            return True
        is_fractional = any(container.has_fractional_memory for container in shape.requests.containers)
        if "memory" in total and is_fractional:
            return True
        if self._is_strict(shape.requests.must_be_aligned) and not self.unevenly_placed.isdisjoint(total):
            return True
        if not self.has_several_zones:
            return False
        if any(map(is_memory, total)):
            return True
        if not self._is_strict(shape.requests.must_be_aligned):
            return False
        aligned_together = [total] if self.config.scope == "pod" else [part.amounts for part in taken]
        return any(sum(amounts.values()) > 1 for amounts in aligned_together)

    def _is_strict(self, must_be_aligned: bool) -> bool:
        return self.config.policy in STRICT_POLICIES or (
            must_be_aligned and self.config.policy == "best-effort"
        )
