"""Plays one scene on one pool: residents fill it, and visitors come, preempt and go.

The seed decides the workloads and the kinds of the steps. Which visitor is sent depends on where the
scheduler has put the residents, so two runs of a seed are alike, but not equal.
"""

import random
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from copy import deepcopy

from hack.bench.preemption.history import UPGRADE, UPGRADE_OVER, History, Pod
from hack.bench.preemption.pools import Pool
from hack.bench.preemption.room import could_start, fits
from hack.bench.preemption.rules import evictions
from hack.bench.preemption.watch import Watch
from hack.bench.preemption.workloads import COLLECTIONS, Draws, Workload, manifests
from tests.testbed.daemon_pods import daemons_replaced
from tests.testbed.waiting import until

GAVE_UP = "gave up on"
REPLICAS_UPGRADE = "replaced the replicas"
WAITED_FOR_SWEEP = "waited for the scheduler's sweep to wake"
_SCHEDULERS_SWEEP = 100
_STEPS = 14
_PATIENCE = 45
"""For one step: a few of the scheduler's longest back-offs, and a long grace period."""
_DRAWS_OF_A_VISITOR = 20
_DAEMONS_AWAY = 5
"""Long enough for an object that lacks a pod's start or end to turn stale."""


class Scene:
    def __init__(self, pool: Pool, seed: int) -> None:
        self._pool = pool
        self._api = pool.bed.api
        self._seed = seed
        self._namespace = f"scene-{seed}"
        # Scenes with even seeds share their shapes, and so their labels. Each other has shapes of its own.
        self._memory = f"{64 + seed % 1000 if seed % 2 else 64}Mi"
        self._workloads: dict[str, Workload] = {}
        self._visitors: list[str] = []
        self._slow_apps: set[str] = set()
        self._rng = random.Random(seed)
        self._draws = Draws(self._rng, pool.nodes)

    def play(self, is_enough: Callable[[], bool]) -> History:
        """`is_enough` can end it after any step."""
        self._api.call("POST", "/api/v1/namespaces", {"metadata": {"name": self._namespace}})
        until(lambda: self._api.get(f"/api/v1/namespaces/{self._namespace}/serviceaccounts/default"))
        with closing(Watch(self._pool, self._namespace)) as self._watch:
            self._play_steps(is_enough)
            history = self._history_so_far()
            self._clear()
        return history

    def _play_steps(self, is_enough: Callable[[], bool]) -> None:
        steps = {
            self._send_visitor: 20,
            self._add_bystander: 2,
            self._swap_resident: 2,
            self._upgrade: 0.7,
            self._upgrade_replicas: 0.2,
        }
        plan = self._rng.choices(list(steps), list(steps.values()), k=_STEPS)
        for workload in self._draws.residents():
            self._start(workload)
        self._settle()
        for step in plan:
            if is_enough():
                return
            step()
            self._settle()

    def _send_visitor(self) -> None:
        """Prefers one that has to preempt. Where none can, the earlier ones leave, and residents return."""
        if self._visitors and (self._rng.random() < 0.15 or not self._draw_preemptor()):
            self._withdraw(*self._visitors)
            self._settle()
        visitor = self._draw_preemptor() or self._draws.visitor(self._bound_apps())
        self._visitors.append(visitor.app)
        self._start(visitor)

    def _draw_preemptor(self) -> Workload | None:
        pods, zones = self._watch.pods, self._watch.history.zones
        for _ in range(_DRAWS_OF_A_VISITOR):
            visitor = self._draws.visitor(self._bound_apps())
            has_room = any(fits(visitor.template, node, pods, zones) for node in self._pool.nodes)
            if not has_room and self._could_start(visitor.template):
                return visitor
        return None

    def _add_bystander(self) -> None:
        self._start(self._draws.bystander())

    def _swap_resident(self) -> None:
        """One with a long grace period goes first. It is still terminating when the next visitor comes."""
        residents = [
            one for one in self._workloads.values() if one.kind != "Pod" and one.app not in self._visitors
        ]
        self._rng.shuffle(residents)
        if residents:
            self._withdraw(max(residents, key=lambda one: one.has_long_grace).app)
        self._start(self._draws.resident(self._bound_apps()))

    def _upgrade(self) -> None:
        self._note(UPGRADE)
        with daemons_replaced(self._pool.bed, list(self._pool.workers.values())):
            self._watch.catch_up()
            self._swap_resident()
            time.sleep(_DAEMONS_AWAY)
        self._note(UPGRADE_OVER)

    def _upgrade_replicas(self) -> None:
        """The other pools' scenes go on meanwhile."""
        self._note(REPLICAS_UPGRADE)
        self._swap_resident()
        self._pool.replace_replicas()

    def _start(self, workload: Workload) -> None:
        self._note(f"created {workload}")
        self._workloads[workload.app] = workload
        if workload.has_long_grace:
            self._slow_apps.add(workload.app)
        for manifest in manifests(workload, self._pool.name, self._memory):
            self._api.call("POST", self._path(manifest["kind"]), manifest)

    def _withdraw(self, *apps: str) -> None:
        self._note(f"withdrew {', '.join(apps)}")
        self._watch.history.withdrawn.update(apps)
        for app in apps:
            self._delete(app)

    def _delete(self, app: str) -> None:
        """It deletes the pods too, since the garbage collector is slow under load."""
        if workload := self._workloads.pop(app, None):
            path = f"{self._path(workload.kind)}/{app}"
            self._api.find(path, "DELETE", {"propagationPolicy": "Background"})
            self._api.delete(f"{self._path('Pod')}?labelSelector=app={app}")
        if app in self._visitors:
            self._visitors.remove(app)

    def _settle(self) -> None:
        """Waits until nothing more should happen. It deletes each app that holds that up for too long."""

        def is_calm() -> bool:
            self._watch.catch_up()
            for app in {
                pod.app for pod in self._watch.latest.values() if pod.refusal
            } & self._workloads.keys():
                self._note(f"deleted {app}, whose controller would make one refused pod after the other")
                self._delete(app)
            return not self._restless()

        for _ in range(3):
            with suppress(TimeoutError):
                until(is_calm, _PATIENCE, 0.1)
                return
            if self._has_sleeping_preemptor():
                self._note(f"{WAITED_FOR_SWEEP} {', '.join(self._restless())}")
                with suppress(TimeoutError):
                    until(is_calm, _SCHEDULERS_SWEEP, 0.5)
                    return
            restless = self._restless()
            self._note(f"{GAVE_UP} {', '.join(f'{app}, which {why}' for app, why in restless.items())}")
            for app in restless:
                self._delete(app)
        raise TimeoutError(f"scene {self._seed} does not come to rest: {self._restless()}")

    def _has_sleeping_preemptor(self) -> bool:
        """The scheduler may not wake a pod that has an anti-affinity of its own beside the webhook's term."""
        pods = self._watch.pods.values()
        return any(
            pod.nominated and pod.away_from and not pod.node and self._what_is_due(pod) for pod in pods
        )

    def _restless(self) -> dict[str, str]:
        """By app, what is still due. A Job takes 10 s and more to replace a pod, which is not waited for."""
        pods = self._watch.pods.values()
        living = Counter(pod.app for pod in pods if not pod.is_terminating)
        ever = Counter(pod.app for pod in self._watch.latest.values())
        restless = {
            app: "lacks a pod"
            for app, workload in self._workloads.items()
            if (living if workload.kind == "ReplicaSet" else ever)[app] < workload.replicas
        }
        return restless | {pod.app: why for pod in pods if (why := self._what_is_due(pod))}

    def _what_is_due(self, pod: Pod) -> str:
        if pod.is_terminating:
            return "" if pod.app in self._slow_apps else "is still terminating"
        if pod.app not in self._workloads:
            return "is still there"
        if pod.node:
            return "" if pod.is_admitted else "is not admitted"
        if not pod.why_waiting:
            return "was not tried by the scheduler"
        return "waits although it could start" if self._could_start(pod) else ""

    def _could_start(self, pod: Pod) -> bool:
        return could_start(pod, self._pool.nodes, self._watch.pods, self._watch.history.zones)

    def _history_so_far(self) -> History:
        """The end of the scene cuts short whatever has begun since the last step, so that is excused."""
        history = self._watch.history

        def knows_each_preemptor() -> bool:
            self._watch.catch_up()
            return all(victim.name in history.preemptors for _, victim in evictions(history))

        history.withdrawn.update(self._workloads)
        with suppress(TimeoutError):  # the rules report it
            until(knows_each_preemptor, _PATIENCE, 0.1)
        return deepcopy(history)

    def _clear(self) -> None:
        def is_empty() -> bool:
            self._api.delete(self._path("Pod"), grace=1)
            return not self._api.get(self._path("Pod"))["items"]

        for kind in ("ReplicaSet", "Job", "PodDisruptionBudget"):
            self._api.call("DELETE", self._path(kind), {"propagationPolicy": "Background"})
        self._api.delete(f"{self._path('Pod')}?fieldSelector=spec.nodeName=")  # or they would take the room
        until(is_empty, 120, 0.5)

    def _bound_apps(self) -> list[str]:
        return sorted({pod.app for pod in self._watch.pods.values() if pod.node})

    def _path(self, kind: str) -> str:
        return COLLECTIONS[kind].format(self._namespace)

    def _note(self, text: str) -> None:
        self._watch.history.notes.append((time.monotonic(), text))
