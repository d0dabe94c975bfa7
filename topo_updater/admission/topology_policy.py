"""The Topology Manager's policies: how the managers' hints become one, and whether that one is accepted.

It follows `HintMerger.Merge` in `cm/topologymanager/policy.go`. kubelet takes one offered mask from each
resource, in every combination, and intersects them. The result is preferred only if all the masks are
preferred and equal. So the preferred results are the masks that every resource both offers and prefers, and
we find them with no loop over the combinations. The narrowest of them wins.

`single-numa-node` drops all masks of several zones beforehand. It and `restricted` refuse a pod if no result
is preferred. `best-effort` then goes on with the best of the others, and `none` asks for no hints at all.
"""

from functools import reduce

from topo_updater.admission import cpu_manager, device_manager
from topo_updater.admission.allocation_state import AllocationState
from topo_updater.admission.decision import TopologyHint, UndecidedError
from topo_updater.admission.machine_state import MachineState, Zones
from topo_updater.admission.masks import MaskSet, masks_of
from topo_updater.admission.memory_manager import MemoryHints
from topo_updater.admission.units import UnitHints
from topo_updater.topology.requests import Amounts
from topo_updater.topology.snapshot import STRICT_POLICIES, is_memory

PREFER_CLOSEST = "prefer-closest-numa-nodes"


class HintMerger:
    """The hints of all managers for one container or pod. It serves for any state of the machine."""

    def __init__(self, machine: MachineState, wanted: Amounts) -> None:
        self._machine = machine
        self._policy = machine.config.policy
        self._masks = masks_of(machine.zones)
        self._unit_hints: list[UnitHints] = []
        self._memory: dict[str, int] = {}
        self._memory_hints: MemoryHints | None = None
        if self._policy == "none":
            return
        for name, amount in wanted.items():
            if is_memory(name):
                self._memory[name] = amount
            elif machine.pools[name].has_topology:  # or else it has no preference
                self._unit_hints.append(_unit_hints(machine, name, amount))
        if self._memory:
            self._memory_hints = MemoryHints(machine, self._memory)

    def best(self, state: AllocationState) -> TopologyHint:
        """The merged hint, whether or not the policy accepts it.

        A hint with no zones binds the managers to nothing. `single-numa-node` never passes on a mask of all
        zones, so it gives that hint where no resource has a preference. A strict policy drops an unpreferred
        hint, whose zones are thus not worked out.
        """
        if self._policy == "none":
            return TopologyHint((), preferred=False)
        offers, preferred_by_all = self._offers(state)
        if not offers:
            anywhere = () if self._policy == "single-numa-node" else self._machine.zones
            return TopologyHint(anywhere, preferred=True)
        if preferred_by_all:
            return TopologyHint(self._break_tie(self._masks.narrowest(preferred_by_all)), preferred=True)
        if self._policy in STRICT_POLICIES:
            return TopologyHint((), preferred=False)
        return TopologyHint(self._best_unpreferred(offers), preferred=False)

    def accepted(self, state: AllocationState) -> TopologyHint | None:
        """The merged hint, or None if the policy refuses it. It follows `canAdmitPodResult`.

        Raises UndecidedError if the choice rests on distances that are not known.
        """
        hint = self.best(state)
        if self._policy in STRICT_POLICIES and not hint.preferred:
            return None
        machine = self._machine
        has_rivals = 1 < len(hint.zones) < len(machine.zones)  # other masks as wide, at other distances
        goes_by_distance = has_rivals and PREFER_CLOSEST in machine.config.options
        if goes_by_distance and not all(machine.distances.get(zone) for zone in machine.zones):
            raise UndecidedError(
                f"kubelet runs with the policy option {PREFER_CLOSEST}, and the distances are not known"
            )
        return hint

    def _offers(self, state: AllocationState) -> tuple[list[MaskSet], MaskSet]:
        """What each resource with a preference offers, and the masks that all of them offer and prefer."""
        offers = []
        preferred_by_all = self._masks.of_width[1] if self._policy == "single-numa-node" else self._masks.all
        for hints in self._unit_hints:
            offer = hints.offered(state)
            offers.append(offer)
            preferred_by_all &= offer & hints.preferred
        if self._memory_hints:
            offer = self._memory_hints.offered(state)
            # Memory that fits nowhere states no preference, and fails later, when it is handed out.
            if offer:
                # Memory and each size of hugepages count as resources of their own, with the same masks.
                # That matters to `best-effort`: two masks of one offer may intersect in a narrower one.
                offers += [offer] * len(self._memory)
                preferred_by_all &= offer & self._memory_hints.preferred
        return offers, preferred_by_all

    def _best_unpreferred(self, offers: list[MaskSet]) -> Zones:
        """What `best-effort` settles for. It follows `compare` and `maxOfMinAffinityCounts`.

        The narrowest intersection would be too small for the resource that needs most zones. So kubelet aims
        at the width of that resource's narrowest mask. It takes an intersection of that width, or else the
        widest below it, or else the narrowest above it. With none at all, it takes every zone. A resource
        that offers nothing has no say.
        """
        offers = [offer for offer in offers if offer]
        if not offers:
            return self._machine.zones
        intersections = reduce(self._masks.overlaps, offers)
        target = max(map(self._masks.width, offers))
        downwards = range(target, 0, -1)
        upwards = range(target + 1, len(self._machine.zones) + 1)
        for width in (*downwards, *upwards):
            if candidates := intersections & self._masks.of_width[width]:
                return self._break_tie(candidates)
        return self._machine.zones

    def _break_tie(self, equally_wide: MaskSet) -> Zones:
        """The mask with the lowest number. A policy option first asks for the closest zones (`Closest`)."""
        candidates = self._masks.each(equally_wide)
        if PREFER_CLOSEST in self._machine.config.options and self._policy != "single-numa-node":
            return min(candidates, key=self._sum_of_distances)
        return next(candidates)

    def _sum_of_distances(self, mask: Zones) -> int:
        distances = self._machine.distances
        return sum(distances.get(source, {}).get(target, 0) for source in mask for target in mask)


def widths_of(machine: MachineState, wanted: Amounts) -> dict[str, int]:
    """How many zones each resource needs on the empty machine. Hugepages count as a part of the memory.

    A resource is left out if it has no zones, or if the whole machine has too little of it.
    """
    preferred = {}
    for name, amount in wanted.items():
        if name == "memory":
            memory = {kind: size for kind, size in wanted.items() if is_memory(kind)}
            preferred[name] = MemoryHints(machine, memory).preferred
        elif not is_memory(name) and machine.pools[name].has_topology:
            preferred[name] = _unit_hints(machine, name, amount).preferred
    return {name: masks_of(machine.zones).width(masks) for name, masks in preferred.items() if masks}


def _unit_hints(machine: MachineState, name: str, amount: int) -> UnitHints:
    return (
        cpu_manager.hints(machine, amount) if name == "cpu" else device_manager.hints(machine, name, amount)
    )
