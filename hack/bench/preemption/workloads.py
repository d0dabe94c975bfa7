"""Draws the workloads of a scene, and writes their manifests."""

import random
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from hack.bench.preemption.history import Pod, Size
from tests.testbed.api import Json
from tests.testbed.pods import burstable, limits, on_host_network, parked, pod, unbound

PRIORITIES = {"low": 10, "middle": 20, "high": 30}
POOL_LABEL = "example.com/pool"
LONG_GRACE = 8
_HOSTNAME = "kubernetes.io/hostname"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
# Those without CPUs are BestEffort. The one without GPUs is Burstable, and holds nothing in a zone.
_RESIDENT_SIZES = [(0, 1), (2, 1), (2, 1), (5, 1), (0, 2), (6, 2), (9, 2), (3, 3), (8, 3), (4, 4), (10, 0)]
_VISITOR_SIZES = [(0, 1), (7, 1), (0, 2), (2, 2), (6, 2), (9, 2), (3, 3), (8, 3), (4, 4), (12, 4), (10, 0)]
_MISFIT_SIZES = [(0, 5), (4, 6), (18, 2)]
"""Each fits a node's totals, and no zone."""
COLLECTIONS = {
    "Pod": "/api/v1/namespaces/{}/pods",
    "ReplicaSet": "/apis/apps/v1/namespaces/{}/replicasets",
    "Job": "/apis/batch/v1/namespaces/{}/jobs",
    "PodDisruptionBudget": "/apis/policy/v1/namespaces/{}/poddisruptionbudgets",
}


class Workload(NamedTuple):
    template: Pod
    kind: str = "Pod"
    replicas: int = 1
    disruptions: int = 0
    """What its budget allows while all its pods are Ready, if it has a budget."""
    has_long_grace: bool = False

    @property
    def app(self) -> str:
        return self.template.app

    def __str__(self) -> str:
        template = self.template
        traits = {
            f"a budget for {self.disruptions}": template.budget,
            "a long grace period": self.has_long_grace,
            "never preempts": not template.may_preempt,
            f"only on {template.only_on}": template.only_on,
            f"beside {template.beside}": template.beside,
            f"away from {template.away_from}": template.away_from,
        }
        size = f"{template.size.cpus} CPUs, {template.size.gpus} GPUs"
        described = [f"{self.replicas} x {size}", f"priority {template.priority}"]
        return f"{self.kind} {self.app} ({', '.join(described + [one for one in traits if traits[one]])})"


class Draws:
    def __init__(self, rng: random.Random, nodes: Sequence[str]) -> None:
        self._rng = rng
        self._nodes = nodes
        self._numbers = count()

    def residents(self) -> list[Workload]:
        """They ask for three quarters of the pool's GPUs, or for up to a few more than it has."""
        workloads: list[Workload] = []
        gpus = self._rng.uniform(0.75, 1.05) * 8 * len(self._nodes)
        while sum(one.replicas * one.template.size.gpus for one in workloads) < gpus:
            workloads.append(self.resident([one.app for one in workloads]))
        return workloads

    def resident(self, apps: Sequence[str]) -> Workload:
        rng = self._rng
        template = self._template("res", _RESIDENT_SIZES, rng.choices(list(PRIORITIES), (6, 3, 1))[0])
        kind = rng.choices(("ReplicaSet", "Job"), (3, 1))[0]
        replicas = rng.randint(1, {1: 3, 2: 2}.get(template.size.gpus, 1))
        if rng.random() < 0.15:
            template = template._replace(away_from=rng.choice([template.app, *apps]))
        if rng.random() < 0.3:
            template = template._replace(budget=template.app)
        disruptions = rng.choice((0, 0, 1, replicas))
        return Workload(template, kind, replicas, disruptions, has_long_grace=rng.random() < 0.12)

    def visitor(self, apps: Sequence[str]) -> Workload:
        """A workload that is meant to preempt. `apps` are those that its affinity may name."""
        rng = self._rng
        template = self._template("vis", _VISITOR_SIZES, rng.choice(("middle", "high", "high")))
        affinity = rng.choices(("", "only_on", "away_from", "beside"), (14, 2, 3, 1))[0]
        if affinity and apps:
            template = template._replace(
                **{affinity: rng.choice(self._nodes if affinity == "only_on" else apps)}
            )
        kind = rng.choices(("Pod", "ReplicaSet", "Job"), (2, 1, 1))[0]
        return Workload(template, kind, 1 if kind == "Pod" else rng.choice((1, 1, 2)))

    def bystander(self) -> Workload:
        """A pod of the highest priority that must evict nobody."""
        kind = self._rng.choice(("misfit", "misfit", "patient", "lost"))
        template = self._template(kind, _MISFIT_SIZES if kind == "misfit" else _VISITOR_SIZES, "high")
        only_on = "missing" if kind == "lost" else ""
        return Workload(template._replace(may_preempt=kind != "patient", only_on=only_on))

    def _template(self, role: str, sizes: Sequence[tuple[int, int]], priority: str) -> Pod:
        app = f"{role}{next(self._numbers)}"
        return Pod(app, app, PRIORITIES[priority], Size(*self._rng.choice(sizes)))


def class_name(priority: int, may_preempt: bool) -> str:
    return f"priority-{priority}" if may_preempt else f"priority-{priority}-patient"


def manifests(workload: Workload, pool: str, memory: str) -> list[Json]:
    """Its budget if it has one, and then itself. `memory` is part of a shape."""
    app, budget = workload.app, workload.template.budget
    selector = {"matchLabels": {"app": app}}
    labels = {"app": app} | ({"budget": budget} if budget else {})
    template = {"metadata": {"labels": labels}, "spec": _pod_spec(workload, pool, memory)}
    if workload.kind == "ReplicaSet":
        template["spec"]["restartPolicy"] = "Always"
        spec = {"replicas": workload.replicas, "selector": selector, "template": template}
    elif workload.kind == "Job":
        spec = {"parallelism": workload.replicas, "backoffLimit": 1000, "template": template}
    else:
        spec = template["spec"]
    objects = [{"kind": workload.kind, "metadata": {"name": app, "labels": labels}, "spec": spec}]
    if budget:
        spec = {"minAvailable": workload.replicas - workload.disruptions, "selector": selector}
        objects.insert(0, {"kind": "PodDisruptionBudget", "metadata": {"name": budget}, "spec": spec})
    return objects


def _pod_spec(workload: Workload, pool: str, memory: str) -> Json:
    """Containers cost most of a run's CPU, so a pod starts one only to be Ready or to be slow to end."""
    template = workload.template
    cpus, gpus = template.size
    manifest = pod("", limits(cpus, gpus, memory)) if gpus else burstable("", cpu=cpus)
    must_run = template.budget or workload.has_long_grace
    spec = unbound(on_host_network(manifest) if must_run else parked(manifest))["spec"]
    if workload.has_long_grace:
        spec["terminationGracePeriodSeconds"] = LONG_GRACE
        spec["containers"][0]["command"] = ["sleep", "9999999"]  # as process 1, it ignores SIGTERM
    spec["priorityClassName"] = class_name(template.priority, template.may_preempt)
    spec["nodeSelector"] = {POOL_LABEL: pool}
    affinity = {}
    if template.only_on:
        expression = {"key": _HOSTNAME, "operator": "In", "values": [template.only_on]}
        affinity["nodeAffinity"] = {_REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}}
    for kind, app in (("podAffinity", template.beside), ("podAntiAffinity", template.away_from)):
        if app:
            term = {"topologyKey": _HOSTNAME, "labelSelector": {"matchLabels": {"app": app}}}
            affinity[kind] = {_REQUIRED: [term]}
    return spec | ({"affinity": affinity} if affinity else {})
