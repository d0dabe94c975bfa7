"""Is `plan` right about a real kubelet that has the policy `none` and a random load?

After the plan is made, the node is drained and gets the new policies. Each workload is then started on the
empty node, and so is each smaller pod that the plan has advised. `split` is compared with kubelet's own List.
"""

import json
import random
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

from pydantic.alias_generators import to_snake

from hack.bench.advice_agreement import changed, verdict_and_remove
from hack.bench.set_ups import compare_in_each
from hack.bench.workload import AnyPods, Churn
from tests.testbed.api import PODS, Json
from tests.testbed.cluster import Cluster
from tests.testbed.exporter import TOPO_UPDATER, Exporter
from tests.testbed.pods import deployment, limits, parked, pod, unbound
from tests.testbed.waiting import until, until_equal

_RESIDENTS_TRIED = 16
_DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
_NO_MANAGERS = {"cpuManagerPolicy": "none", "memoryManagerPolicy": "None"}
_BOTH_MANAGERS = {"cpuManagerPolicy": "static", "memoryManagerPolicy": "Static"}


class SetUp(NamedTuple):
    zones: int
    before: dict[str, str]
    after: dict[str, str]
    has_daemon_set: bool = False


SET_UPS = (
    SetUp(2, _BOTH_MANAGERS, {"topologyManagerPolicy": "single-numa-node"}),
    SetUp(2, _NO_MANAGERS, {"topologyManagerPolicy": "single-numa-node"}),
    SetUp(2, _NO_MANAGERS, {"topologyManagerPolicy": "single-numa-node", **_BOTH_MANAGERS}),
    SetUp(
        2, _BOTH_MANAGERS, {"topologyManagerPolicy": "single-numa-node", "topologyManagerScope": "pod"}, True
    ),
    SetUp(4, _BOTH_MANAGERS, {"topologyManagerPolicy": "restricted"}),
    SetUp(2, _BOTH_MANAGERS, {"topologyManagerPolicy": "single-numa-node", **_NO_MANAGERS}),
)


def run(set_up: SetUp, pods: int, seed: int) -> Counter[str]:
    rng = random.Random(seed)
    draws = AnyPods(rng)
    manifests = [parked(draws.draw("load")) for _ in range(pods)]
    with ExitStack() as stack:
        bed = Cluster(
            zones=set_up.zones, cores=16 // set_up.zones, topologyManagerPolicy="none", **set_up.before
        )
        stack.enter_context(bed)
        bed.install_crd()
        bed.install_rbac()
        churn = stack.enter_context(Churn(bed, rng))
        churn.start_plugins()
        _wait_for_devices(bed, churn)
        if set_up.has_daemon_set:
            _start_daemon_set(bed)
        _load(bed, manifests, rng)
        with Exporter(bed.launcher, [TOPO_UPDATER, "run"], bed.as_in_a_pod()) as daemon:
            until(daemon.is_ready)
            plan = _plan(bed, set_up.after)
        outcomes = Counter(_check_split(bed, plan))

        bed.remove_pods()
        for plugin in churn.plugins:
            plugin.stop()
        bed.reconfigure_kubelet(**set_up.after)
        churn.start_plugins()
        _wait_for_devices(bed, churn)
        # The first pod after a restart can still find devices held by the pods of before.
        verdict_and_remove(bed, pod("marker"))
        outcomes.update(_check_verdicts(bed, plan, manifests))
    return outcomes


def _wait_for_devices(bed: Cluster, churn: Churn) -> None:
    for plugin in churn.plugins:
        until_equal(lambda plugin=plugin: bed.api.allocatable(plugin.resource), str(plugin.healthy))


def _start_daemon_set(bed: Cluster) -> None:
    """Its pod takes CPUs of its own from the first zone, and outlasts the drain."""
    workload = deployment(parked(pod("agent", limits(3, memory="4Gi"))))
    del workload["spec"]["replicas"]
    bed.apply(workload | {"kind": "DaemonSet", "metadata": {"name": "agent", "namespace": "kube-system"}})
    until(bed.listed_pods)


def _load(bed: Cluster, manifests: list[Json], rng: random.Random) -> None:
    """The first few go to the node. The others wait for a scheduler, or are Deployments of no replicas."""
    for manifest in manifests[:_RESIDENTS_TRIED]:
        bed.verdict(manifest)
    for manifest in manifests[_RESIDENTS_TRIED:]:
        if rng.random() < 0.7:
            bed.api.call("POST", PODS, unbound(manifest, scheduler="nobody"))
        else:
            bed.api.call("POST", _DEPLOYMENTS, deployment(manifest, replicas=0))


def _plan(bed: Cluster, settings: dict[str, str]) -> Json:
    flags = [f"--{to_snake(key).replace('_', '-')}={value}" for key, value in settings.items()]
    command = [TOPO_UPDATER.with_name("kubectl-topo"), "plan", f"--kubeconfig={bed.admin_kubeconfig}", *flags]
    return json.loads(bed.launcher.run(*command, "-ojson").stdout)


def _check_split(bed: Cluster, plan: Json) -> Iterator[str]:
    """Each row must be a pod that spans zones. Such a pod may lack a row only if it goes on to fit."""
    rows = {row["pod"] for row in plan["split"]}
    never_fit = {row["name"] for row in plan["neverFit"]}
    for name, listed in bed.listed_pods().items():
        zones = set()
        for container in listed.containers:
            zones |= {cpu // bed.cores % bed.zones for cpu in container.resources.cpus}
            for groups in container.resources.devices.values():
                zones |= {zone for group in groups for zone in group.zones}
        if len(zones) > 1 and name in rows:
            yield "split, found"
        elif len(zones) > 1:
            print(f"no row for {name}: {listed}", file=sys.stderr)
            yield "wrong" if name in never_fit else "spans zones, no row"
        elif name in rows and not _has_init_container(bed, name):  # List does not show what that holds
            print(f"wrong: {name} is in one zone", file=sys.stderr)
            yield "wrong"


def _has_init_container(bed: Cluster, name: str) -> bool:
    return bool(bed.api.get(f"{PODS}/{name}")["spec"].get("initContainers"))


def _check_verdicts(bed: Cluster, plan: Json, manifests: list[Json]) -> Iterator[str]:
    never_fit = {row["name"]: row for row in plan["neverFit"]}
    unknown = {row["name"]: row for row in plan["unknown"]}
    for manifest in manifests:
        name = manifest["metadata"]["name"]
        yield "pods"
        verdict = verdict_and_remove(bed, manifest)
        if name in unknown:
            print(f"unknown, and {verdict}: {json.dumps(unknown[name])}", file=sys.stderr)
            yield "unknown"
            continue
        row = never_fit.get(name)
        if verdict != (row["reason"] if row else "admitted"):
            print(
                f"wrong: kubelet says {verdict}\n{json.dumps(row)}\n{json.dumps(manifest)}", file=sys.stderr
            )
            yield "wrong"
            continue
        yield "never fits, refused" if row else "fits, admitted"
        if row and row["smallestChange"]:
            advised = changed(manifest, row["smallestChange"])
            advised["metadata"]["name"] += "-changed"
            is_admitted = verdict_and_remove(bed, advised) == "admitted"
            yield "smallest change, admitted" if is_admitted else "wrong"


if __name__ == "__main__":
    sys.exit(compare_in_each(SET_UPS, run, __doc__, pods=60))
