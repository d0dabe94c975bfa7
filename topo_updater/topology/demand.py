"""What a pod asks for. CPU is counted in thousandths, and all else in whole units."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from topo_updater.base.quantity import parse_quantity

Role = Literal["init", "sidecar", "app"]
Amounts = Mapping[str, int]


@dataclass(frozen=True)
class Ask:
    container: str
    role: Role
    amounts: Amounts


@dataclass(frozen=True)
class Demand:
    asks: tuple[Ask, ...]
    """In the order in which kubelet serves them."""
    guaranteed: bool
    pod_level: Amounts = field(default_factory=dict)
    overhead: Amounts = field(default_factory=dict)

    def total(self) -> dict[str, int]:
        """What counts against the Node's allocatable."""
        return dict(Counter({**peak(self.asks), **self.pod_level}) + Counter(self.overhead))


def demand_of(spec: Mapping[str, Any]) -> Demand:
    """Raises BadInputError for a wrong quantity."""
    containers: list[tuple[Mapping[str, Any], Role]] = [
        (container, "sidecar" if container.get("restartPolicy") == "Always" else "init")
        for container in spec.get("initContainers") or ()
    ]
    containers += [(container, "app") for container in spec.get("containers") or ()]
    asks, guaranteed = [], True
    for container, role in containers:
        requests, limits = _requests_and_limits(container)
        guaranteed &= all(name in limits and requests.get(name) == limits[name] for name in ("cpu", "memory"))
        asks.append(Ask(container.get("name", ""), role, requests))
    return Demand(tuple(asks), guaranteed, _requests_and_limits(spec)[0], _amounts(spec.get("overhead")))


def peak(asks: Iterable[Ask]) -> dict[str, int]:
    """The most that is needed at once: an init container runs beside only the sidecars before it."""
    running: Counter[str] = Counter()
    highest: Counter[str] = Counter()
    for ask in asks:
        with_this = running + Counter(ask.amounts)
        highest |= with_this
        running = running if ask.role == "init" else with_this
    return dict(highest)


def _requests_and_limits(holder: Mapping[str, Any]) -> tuple[Amounts, Amounts]:
    resources = holder.get("resources") or {}
    limits = resources.get("limits") or {}
    return _amounts({**limits, **(resources.get("requests") or {})}), _amounts(limits)


def _amounts(quantities: Mapping[str, object] | None) -> dict[str, int]:
    amounts = {
        name: math.ceil(parse_quantity(quantity) * (1000 if name == "cpu" else 1))
        for name, quantity in (quantities or {}).items()
    }
    return {name: amount for name, amount in amounts.items() if amount > 0}
