"""All that the observer knows of one scene: each state of each pod and budget, and who evicted whom."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

LAG = 2
"""The seconds by which the scheduler's view may be older than ours, or an eviction older than its choice."""
UPGRADE = "replaced the daemons"
UPGRADE_OVER = "the daemons are back"


class Size(NamedTuple):
    cpus: int
    gpus: int
    """kubelet takes a pod's GPUs and CPUs from one zone. A pod without GPUs has only shared CPUs."""


class Pod(NamedTuple):
    """A pod at one moment."""

    name: str
    app: str
    priority: int
    size: Size
    may_preempt: bool = True
    budget: str = ""
    only_on: str = ""
    """The node that its node affinity asks for."""
    beside: str = ""
    """The app that its pod affinity asks for."""
    away_from: str = ""
    """The app that its own anti-affinity names."""
    node: str = ""
    nominated: str = ""
    why_waiting: str = ""
    """The scheduler's reason."""
    is_labelled: bool = False
    """As a blocking pod. No rule depends on it."""
    is_admitted: bool = False
    refusal: str = ""
    is_victim: bool = False
    is_terminating: bool = False
    is_over: bool = False
    """It has finished or is gone, and holds nothing."""


Pods = dict[str, Pod]
"""Those that are not over, by name."""


@dataclass
class History:
    nodes: tuple[str, ...]
    changes: list[tuple[float, Pod]] = field(default_factory=list)
    allowances: list[tuple[float, str, int]] = field(default_factory=list)
    """When which budget came to allow how many disruptions."""
    zones: dict[str, int] = field(default_factory=dict)
    """By the pod's name, from kubelet's own record."""
    preemptors: dict[str, str] = field(default_factory=dict)
    """By the victim's name, from the scheduler's Events."""
    withdrawn: set[str] = field(default_factory=set)
    """The apps that the scene has ended of its own accord, and not because they had waited too long."""
    notes: list[tuple[float, str]] = field(default_factory=list)
    """What the scene did."""

    def replay(self) -> Iterator[tuple[float, Pod, Pods]]:
        """Each change, with all pods as they are after it."""
        pods: Pods = {}
        for time, pod in self.changes:
            pods = pods | {pod.name: pod}
            if pod.is_over:
                del pods[pod.name]
            yield time, pod, pods

    def views(self, preemptor: str, evicted_at: float) -> list[Pods]:
        """Each state of the pods on which the scheduler may have chosen that eviction, oldest first."""
        views: list[Pods] = []
        for time, _, pods in self.replay():
            if time >= evicted_at and views:  # the preemptor's creation may reach us together with the mark
                break
            if preemptor in pods:
                views = [pods] if time <= evicted_at - LAG else [*views, pods]
        return views

    def allowed_around(self, budget: str, time: float) -> list[int]:
        """Each number of allowed disruptions that the scheduler may have seen then."""
        earlier = [
            (since, count) for since, name, count in self.allowances if name == budget and since < time
        ]
        standing = [count for since, count in earlier if since <= time - LAG][-1:] or [0]
        return standing + [count for since, count in earlier if since > time - LAG]
