"""What the webhook costs on a large fleet, with a real API server and scheduler and two replicas."""

import argparse
import json
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import cycle
from pathlib import Path

from hack.bench.probes import report
from hack.bench.webhook.fleet import BEST_EFFORT_NODE, PODS_PER_NODE, SHAPES, Fleet, realistic
from hack.bench.webhook.plain_pods import (
    NUMBERS,
    answer_times,
    at_rate,
    named,
    percentiles,
    plain_pod_times,
    running_scheduler,
    scheduler_cost,
    wait_until_calm,
)
from tests.testbed.api import NRTS, PODS, ApiError, Json, Recorder
from tests.testbed.control_plane import ControlPlane
from tests.testbed.exporter import TOPO_UPDATER
from tests.testbed.pods import limits, pod
from tests.testbed.waiting import until
from tests.testbed.webhook import Webhooks
from topo_updater.runtime import timings
from topo_updater.webhook.steering.demands import MAX_SHAPES


def _bind(bed: ControlPlane, name: str, node_name: str) -> None:
    """A denial is counted from the replica's log."""
    with suppress(ApiError):
        bed.api.call(
            "POST", f"{PODS}/{name}/binding", {"metadata": {"name": name}, "target": {"name": node_name}}
        )


def _memory(webhooks: Webhooks, title: str) -> None:
    peak = max(replica.status("VmHWM") for replica in webhooks.replicas)
    report("", f"a replica's peak memory, {title}", f"{peak / 1024:.0f} MiB")


def restart(webhooks: Webhooks) -> None:
    replica = webhooks.replicas[1]
    replica.kill()
    began = time.monotonic()
    replica.start()
    until(replica.is_ready, 600)
    report(
        "", "from start to ready", f"{time.monotonic() - began:.1f} s, {replica.cpu_seconds():.1f} s of CPU"
    )
    _memory(webhooks, "with no label")


def _wait_for_last_write(webhooks: Webhooks) -> None:
    def is_idle() -> bool:
        before = webhooks.metric("label_writes_total")
        time.sleep(3)
        return webhooks.metric("label_writes_total") == before

    until(is_idle, 3600)


def denials(bed: ControlPlane, webhooks: Webhooks, title: str, shapes: Sequence[Json]) -> None:
    """Creates one pod of each shape, for which no node has room."""
    wait_until_calm(bed)
    writes = webhooks.metric("label_writes_total")
    used = sum(replica.cpu_seconds() for replica in webhooks.replicas)
    with closing(Recorder(bed.api, PODS)) as recorder:
        manifests = [named(realistic(pod("pair", amounts))) for amounts in shapes]
        names = {bed.api.call("POST", PODS, manifest)["metadata"]["name"] for manifest in manifests}

        def first_seen(reason: str) -> dict[str, float]:
            return {
                stored["metadata"]["name"]: seen_at
                for seen_at, _, stored in reversed(recorder.events)
                if stored["metadata"]["name"] in names and reason in str(stored["status"])
            }

        until(lambda: first_seen("'Unschedulable'").keys() == names, 3600, 0.5)
        took = max(first_seen("'Unschedulable'").values()) - min(first_seen("SchedulerError").values())
    _wait_for_last_write(webhooks)
    writes = webhooks.metric("label_writes_total") - writes
    used = sum(replica.cpu_seconds() for replica in webhooks.replicas) - used
    figures = f"{took:.1f} s, {writes:.0f} writes, {used:.0f} s of the replicas' CPU"
    report("", f"from denial to Unschedulable, {title}", figures)
    _memory(webhooks, title)


def bare_label_writes(bed: ControlPlane, fleet: Fleet) -> None:
    """The floor of the time for a shape's labels: one write for each node, as fast as they go."""

    def write(stored: Json) -> None:
        path = "/api/v1/namespaces/{namespace}/pods/{name}".format(**stored["metadata"])
        bed.api.call("PATCH", path, {"metadata": {"labels": {"example.com/probe": "1"}}})

    wait_until_calm(bed)
    began = time.monotonic()
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(write, (pods[0] for pods in fleet.gpu_pods.values())))
    report("", "a bare write of one label on each node", f"{time.monotonic() - began:.1f} s")


def idle_cost(webhooks: Webhooks, seconds: int = 20) -> None:
    writes = webhooks.metric("label_writes_total")
    used = webhooks.replicas[0].cpu_seconds()
    time.sleep(seconds)
    writes = webhooks.metric("label_writes_total") - writes
    share = 100 * (webhooks.replicas[0].cpu_seconds() - used) / seconds
    report("", "idle, with those pods waiting", f"{writes:.0f} writes, {share:.1f}% of a core")


def binding_checks(bed: ControlPlane, webhooks: Webhooks, nodes: Sequence[str], per_second: int) -> None:
    """Binds a pod of one GPU to each node. Beside it stands the one write that a check cannot do without."""
    wait_until_calm(bed)
    patch = {"metadata": {"annotations": {"example.com/probe": str(next(NUMBERS))}}}
    writes = [lambda node=node: bed.api.call("PATCH", f"{NRTS}/{node}", patch) for node in nodes]
    report("", f"a bare write of an object, {per_second} a second", percentiles(at_rate(per_second, writes)))

    manifests = [named(realistic(pod("single", amounts))) for _, amounts in zip(nodes, cycle(SHAPES[1]))]
    for manifest in manifests:
        manifest["metadata"]["labels"] = {"probe": "single"}
    names = [bed.api.call("POST", PODS, manifest)["metadata"]["name"] for manifest in manifests]
    wait_until_calm(bed)
    at_rate(per_second, [lambda pair=pair: _bind(bed, *pair) for pair in zip(names, nodes, strict=True)])
    lines = (json.loads(line) for replica in webhooks.replicas for line in replica.log_text().splitlines())
    ours = {f"default/{name}" for name in names}
    checks = [line for line in lines if line["event"] == "binding" and line["pod"] in ours]
    results = Counter(check["result"] for check in checks)
    figures = f"{percentiles([check['held'] for check in checks])}, {dict(results)}"
    report("", f"a binding check, {per_second} a second", figures)
    # No kubelet admits them, so they would make their nodes' objects stale.
    bed.api.delete(f"{PODS}?labelSelector=probe=single", grace=0)
    time.sleep(timings.BINDING_STORED_WAIT)


def measure(nodes: int) -> None:
    report("", "Nodes and pods", f"{nodes} and {nodes * PODS_PER_NODE}")
    bed = ControlPlane()
    bed.launcher.environment["GOGC"] = "100"  # as in a real cluster, and the memory would not last otherwise
    with bed:
        bed.install_crd()
        fleet = Fleet(bed, nodes)
        fleet.load()
        with running_scheduler(bed):
            scheduler_cost(bed, "without us")
            plain_pod_times(bed, "without us")
            bare_label_writes(bed, fleet)
        fleet.give_terms()
        with Webhooks(bed, has_balancer=False, patience=600) as webhooks:
            binding_checks(bed, webhooks, fleet.names[:500], 50)
            binding_checks(bed, webhooks, fleet.names[-1000:], 200)
            with running_scheduler(bed):
                scheduler_cost(bed, "with us")
                restart(webhooks)
                with answer_times(webhooks, "at rest"):
                    time.sleep(20)
                plain_pod_times(bed, "with us")
                denials(bed, webhooks, "one shape", SHAPES[2][:1])
                with answer_times(webhooks, "while it labels"):
                    denials(bed, webhooks, "19 more shapes", SHAPES[2][1:])
                idle_cost(webhooks)


def many_shapes(nodes: int, program: Path) -> None:
    """As many shapes as may have labels, none of which has room on any node."""
    shapes = [limits(4, 2, f"{8192 + number}Mi") for number in range(MAX_SHAPES)]
    bed = ControlPlane()
    bed.launcher.environment["GOGC"] = "100"
    with bed:
        bed.install_crd()
        fleet = Fleet(bed, nodes)
        fleet.load()
        fleet.give_terms()
        with (
            Webhooks(bed, has_balancer=False, patience=600, program=program) as webhooks,
            running_scheduler(bed),
        ):
            _memory(webhooks, "with no label")
            denials(bed, webhooks, f"{len(shapes)} shapes", shapes)


def steering(nodes: int, pods: int = 6) -> None:
    """One node has room. Each pod has a new shape, so that the replicas know nothing about it yet."""
    bed = ControlPlane()
    bed.launcher.environment["GOGC"] = "100"
    with bed:
        bed.install_crd()
        fleet = Fleet(bed, nodes, has_room=True)
        fleet.load()
        fleet.give_terms()
        with Webhooks(bed, has_balancer=False, patience=600) as webhooks, running_scheduler(bed):
            for amounts in SHAPES[2][:pods]:
                _steer_one(bed, webhooks, named(realistic(pod("pair", amounts))))
            _memory(webhooks, "after those")


def _steer_one(bed: ControlPlane, webhooks: Webhooks, manifest: Json) -> None:
    def counts() -> Counter[str]:
        samples = {
            "denials": 'bindings_total{result="refused"}',
            "nominations": 'nominations_total{result="set"}',
            "records": 'bindings_total{result="fits"}',
            "labels": "label_writes_total",
        }
        return Counter({title: int(webhooks.metric(sample)) for title, sample in samples.items()})

    wait_until_calm(bed)
    before = counts()
    path = f"{PODS}/{manifest['metadata']['name']}"
    began = time.monotonic()
    bed.api.call("POST", PODS, manifest)
    node_name = until(lambda: bed.api.get(path)["spec"].get("nodeName"), 300, 0.05)
    took = time.monotonic() - began
    report("", f"from creation to the binding to {node_name}", f"{took:.1f} s, {dict(counts() - before)}")
    bed.api.delete(path, grace=0)  # no kubelet admits it, so it would make the object stale
    time.sleep(timings.BINDING_STORED_WAIT)


def preferred(nodes: int) -> None:
    """The scheduler's CPU with and without the webhook in turn, in an order that cancels a drift."""
    bed = ControlPlane()
    bed.launcher.environment["GOGC"] = "100"
    with bed:
        bed.install_crd()
        Fleet(bed, nodes, empty=BEST_EFFORT_NODE).load()
        with running_scheduler(bed):
            scheduler_cost(bed, "without us")
            with Webhooks(bed, has_balancer=False, patience=600) as webhooks:
                # The fleet's pods never passed the webhook, so this shows that they are as it leaves them.
                for amounts in (*SHAPES[1], *SHAPES[2]):
                    created = bed.api.call("POST", f"{PODS}?dryRun=All", named(pod("gpu", amounts)))
                    assert "affinity" not in created["spec"]
                wait_until_calm(bed)
                for _ in range(2):
                    scheduler_cost(bed, "with us")
                report("", "bindings that the webhook saw", int(webhooks.bindings("skipped")))
            scheduler_cost(bed, "without us")


def compare(nodes: int, base: Path) -> None:
    """Both builds serve one cluster in turn, in an order that cancels a drift of the machine."""
    bed = ControlPlane()
    bed.launcher.environment["GOGC"] = "100"
    with bed:
        bed.install_crd()
        fleet = Fleet(bed, nodes)
        fleet.load()
        fleet.give_terms()
        for program in (base, TOPO_UPDATER, TOPO_UPDATER, base):
            report("", "build", program)
            with Webhooks(bed, has_balancer=False, patience=600, program=program) as webhooks:
                with answer_times(webhooks, "at rest"):
                    time.sleep(5)
                binding_checks(bed, webhooks, fleet.names[:500], 50)
                binding_checks(bed, webhooks, fleet.names[-1000:], 200)
                _memory(webhooks, "after those")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[500, 5000])
    parser.add_argument("--base", type=Path, metavar="PROGRAM", help="it only compares with that other build")
    parser.add_argument(
        "--steering", action="store_true", help="it only times pods for which one node has room"
    )
    parser.add_argument(
        "--preferred", action="store_true", help="it only takes the scheduler's CPU, under best-effort"
    )
    parser.add_argument("--many-shapes", action="store_true", help="it only labels the fleet for 200 shapes")
    options = parser.parse_args()
    for nodes in options.nodes:
        if options.many_shapes:
            many_shapes(nodes, options.base or TOPO_UPDATER)
        elif options.base:
            compare(nodes, options.base)
        elif options.preferred:
            preferred(nodes)
        elif options.steering:
            steering(nodes)
        else:
            measure(nodes)


if __name__ == "__main__":
    main()
