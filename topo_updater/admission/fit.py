"""kubelet's verdict on a pod. Every choice that kubelet is free to make is followed, and none is guessed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import TypeVar

from topo_updater.admission.hints import (
    MOST_ZONES_COMBINED,
    Hint,
    choose_zones,
    memory_hints,
    narrowness,
    splits_a_group,
)
from topo_updater.admission.stock import Stock, within
from topo_updater.admission.supply import Supply, Zones
from topo_updater.base.text import some
from topo_updater.topology.demand import Amounts, Ask, Demand, peak
from topo_updater.topology.snapshot import STRICT_POLICIES, is_memory

UNALIGNED = "TopologyAffinityError"
UNSERVED = "UnexpectedAdmissionError"
_T = TypeVar("_T")
_MOST_WAYS = 2000
_CLOSEST = "prefer-closest-numa-nodes"
_MODELLED_OPTIONS = {
    _CLOSEST,  # for as long as one zone serves
    "distribute-cpus-across-cores",
    "distribute-cpus-across-numa",
    "prefer-align-cpus-by-uncorecache",
    "strict-cpu-reservation",
}


class UndecidedError(Exception):
    """Says why the verdict cannot be foretold."""


@dataclass(frozen=True)
class Refusal:
    reason: str
    container: str
    """Empty for the pod as a whole."""
    wanted: Amounts
    stock: Stock
    """What was left at that point."""


@dataclass(frozen=True)
class Verdict:
    refusal: Refusal | None = None
    zones: dict[str, set[Zones]] = field(default_factory=dict)
    """Per container, the sets of zones that it may be aligned to. The empty set stands for no alignment."""


@dataclass(frozen=True)
class _Way:
    stock: Stock
    pod_hint: Hint | None = None
    zones: tuple[Zones, ...] = ()


def judge(demand: Demand, supplies: Iterable[Supply]) -> Verdict:
    """Raises UndecidedError."""
    ends = [end for supply in _bounded(supplies, 100) for end in _ends(demand, supply)]
    ways = [end for end in ends if isinstance(end, _Way)]
    refusals = [end for end in ends if isinstance(end, Refusal)]
    if ways and refusals:
        raise UndecidedError(
            "it depends on which CPUs or devices kubelet gives the earlier containers, "
            "or on the zone of an unhealthy device"
        )
    if refusals:
        return Verdict(min(refusals, key=lambda one: (one.container, one.reason, sorted(one.stock.counts))))
    return Verdict(
        None, {ask.container: {way.zones[at] for way in ways} for at, ask in enumerate(demand.asks)}
    )


def _ends(demand: Demand, supply: Supply) -> Iterator[_Way | Refusal]:
    asks = [replace(ask, amounts=_managed(ask.amounts, demand, supply)) for ask in demand.asks]
    _check_limits(demand, asks, supply)
    stock = Stock.of(supply)
    ways = {_Way(stock)}
    if supply.config.scope == "pod":
        total = peak(asks)
        # Some kubelet versions overlook hugepages that only an init container or a sidecar asks for.
        in_apps = {name for ask in asks if ask.role == "app" for name in ask.amounts}
        seen = {name: size for name, size in total.items() if name in in_apps or not is_memory(name)}
        hints = [_choose(supply, stock, wanted) for wanted in (total, seen)]
        if None in hints:
            yield Refusal(UNALIGNED, "", total, stock)
        ways = {_Way(stock, hint) for hint in hints if hint}
    for index, ask in enumerate(asks):
        later = {name for other in asks[index + 1 :] for name in other.amounts}
        ends = _bounded((end for way in ways for end in _serve(supply, way, ask, later)), 20 * _MOST_WAYS)
        yield from (end for end in ends if isinstance(end, Refusal))
        ways = set(_bounded({end for end in ends if isinstance(end, _Way)}, _MOST_WAYS))
    yield from ways


def _managed(amounts: Amounts, demand: Demand, supply: Supply) -> dict[str, int]:
    """With CPUs as whole ones, which only a Guaranteed pod gets, as it alone gets pinned memory."""
    managed = {
        name: amount
        for name, amount in amounts.items()
        if name in supply.pools and name != "cpu" and (demand.guaranteed or not is_memory(name))
    }
    cpus, fraction = divmod(amounts.get("cpu", 0), 1000)
    exclusive = demand.guaranteed and cpus and not fraction and "cpu" in supply.pools
    return {"cpu": cpus, **managed} if exclusive else managed


def _check_limits(demand: Demand, asks: list[Ask], supply: Supply) -> None:
    wanted, config = peak(asks), supply.config
    if demand.pod_level and ("cpu" in supply.pools or "memory" in supply.pools):
        raise UndecidedError(
            "the pod sets pod-level resources, which each kubelet version treats differently"
        )
    options = config.options - _MODELLED_OPTIONS
    if "cpu" not in wanted:
        options -= {"full-pcpus-only", "align-by-socket"}
    if options and wanted:
        raise UndecidedError(f"kubelet runs with the policy option {some(options)}, which is not modelled")
    combines = config.policy in ("restricted", "best-effort") or (
        config.policy == "none" and "memory" in wanted
    )
    if wanted and combines and len(supply.zones) > MOST_ZONES_COMBINED:
        raise UndecidedError(f"combinations of more than {MOST_ZONES_COMBINED} zones are not modelled")


def _choose(supply: Supply, stock: Stock, wanted: Amounts) -> Hint | None:
    hint = choose_zones(supply, stock, wanted)
    if supply.config.policy in STRICT_POLICIES and not hint.preferred:
        return None
    if _CLOSEST in supply.config.options and 1 < len(hint.zones) < len(supply.zones):
        raise UndecidedError(f"the pod spans zones, and the policy option {_CLOSEST} is not modelled")
    return hint


def _serve(supply: Supply, way: _Way, ask: Ask, wanted_later: set[str]) -> Iterator[_Way | Refusal]:
    hint = way.pod_hint or _choose(supply, way.stock, ask.amounts)
    if hint is None:
        yield Refusal(UNALIGNED, ask.container, ask.amounts, way.stock)
        return
    memory = {name: size for name, size in ask.amounts.items() if is_memory(name)}
    units = {name: count for name, count in ask.amounts.items() if name not in memory}
    memory_zones = _place_memory(supply, way.stock, memory, hint) if memory else ()
    if memory_zones is None or any(way.stock.usable(name).total() < count for name, count in units.items()):
        yield Refusal(UNSERVED, ask.container, ask.amounts, way.stock)
        return
    init = ask.role == "init"
    stocks = [way.stock.with_memory_taken(memory, memory_zones, init=init) if memory else way.stock]
    for name, count in units.items():
        matters = name in wanted_later and not way.pod_hint and supply.config.policy != "none"
        taken = (
            islice(stock.ways_to_take(name, count, hint.zones, init=init), None if matters else 1)
            for stock in stocks
        )
        stocks = _bounded((stock for options in taken for stock in options), _MOST_WAYS)
    bound = memory or any(any(supply.pools[name].size) for name in units)
    zones = hint.zones if hint.preferred and bound else ()
    yield from (_Way(stock, way.pod_hint, (*way.zones, zones)) for stock in stocks)


def _place_memory(supply: Supply, stock: Stock, wanted: Amounts, hint: Hint) -> Zones | None:
    """The memory manager widens a choice that is too small, but not from a preferred one to any other."""
    if not hint.zones or any(within(stock.free(name), hint.zones) < size for name, size in wanted.items()):
        wider = (one for one in memory_hints(supply, stock, wanted) if set(hint.zones) <= set(one.zones))
        best = min(wider, key=lambda one: (not one.preferred, narrowness(one.zones)), default=None)
        if best is None or (hint.preferred and not best.preferred):
            return None
        hint = best
    return None if len(hint.zones) > 1 and splits_a_group(stock, hint.zones) else hint.zones


def _bounded(items: Iterable[_T], limit: int) -> list[_T]:
    listed = list(islice(items, limit + 1))
    if len(listed) > limit:
        raise UndecidedError("kubelet has too many ways to serve the earlier containers to follow them all")
    return listed
