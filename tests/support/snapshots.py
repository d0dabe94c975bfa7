"""Snapshots for tests of the pure core."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

from tests.testbed.api import zone_amounts
from tests.testbed.machine import GIB, HUGEPAGES
from tests.testbed.pods import GPU
from tests.testbed.stand_in_kubelet import encode_allocatable, encode_list
from topo_updater.admission.node_view import NodeView
from topo_updater.admission.prediction import predict
from topo_updater.kubelet.replies import AllocatableDecoder, ListDecoder
from topo_updater.kubelet.state_files import StateFiles
from topo_updater.nrt.build import build_nrt
from topo_updater.topology.accounting import compute_usage
from topo_updater.topology.rules import Rules
from topo_updater.topology.snapshot import (
    Container,
    Core,
    DeviceGroup,
    KubeletConfig,
    MemoryBlock,
    NumaNode,
    Pod,
    Resources,
    Snapshot,
)
from topo_updater.workloads.manifests import read_workloads

DATA = Path(__file__).parent.parent / "data"
STRICT = KubeletConfig("single-numa-node", manages_cpu=True, manages_memory=True)
MACHINE = tuple(
    NumaNode(
        zone,
        frozenset([*range(8 * zone, 8 * zone + 8), *range(8 * zone + 16, 8 * zone + 24)]),
        32 * GIB,
        HUGEPAGES,
        {zone: 10, 1 - zone: 21},
    )
    for zone in (0, 1)
)


def pod_manifests(documents):
    return read_workloads(documents).manifests


def group(ids, *zones, **more):
    return DeviceGroup(frozenset(ids.split()), zones, **more)


def holder(name, cpus=(), memory=(), gpus=(), **more):
    resources = Resources(frozenset(cpus), tuple(memory), {GPU: tuple(gpus)} if gpus else {})
    return Pod("default", name, (Container("app", resources),), **more)


def scene(*pods, gpus=None, **more):
    """The test bed's machine, with two GPUs on each zone."""
    gpus = (group("g0 g1", 0), group("g2 g3", 1)) if gpus is None else tuple(gpus)
    memory = (MemoryBlock("memory", 28 * GIB, (0,)), MemoryBlock("memory", 29 * GIB, (1,)))
    offered = Resources(frozenset(range(32)) - {0, 16}, memory, {GPU: gpus} if gpus else {})
    machine = tuple(replace(node, hugepages={}) for node in MACHINE)
    return replace(Snapshot("node", machine, STRICT, offered, pods), **more)


BUSY = scene(
    holder("trainer", range(1, 8), uid="u", gpus=[group("g2 g3", 1)], requests={"cpu": 7000, "a/seats": 3}),
    node_allocatable={"pods": 110, "memory": 57 * GIB, "a/seats": 4},
    node_millicpus=30_000,
)


def server(zones=2, cores=8, *options, zones_per_socket=1, reserved=(), held=(), **config):
    """An idle machine whose cores are known, with static CPUs only. `held` are CPUs of other pods."""
    total = zones * cores
    all_cores = tuple(
        Core(frozenset([at, at + total]), at // cores // zones_per_socket, at // 4) for at in range(total)
    )

    def distance(one, other):
        return 10 if one == other else 12 if one // zones_per_socket == other // zones_per_socket else 21

    machine = tuple(
        NumaNode(
            zone,
            frozenset(cpu for cpu in range(2 * total) if cpu % total // cores == zone),
            distances={other: distance(zone, other) for other in range(zones)},
        )
        for zone in range(zones)
    )
    offered = Resources(frozenset(range(2 * total)) - {*(reserved or (0, total))})
    config = replace(STRICT, manages_memory=False, options=frozenset(options), **config)
    pods = (holder("resident", held, uid="resident"),) if held else ()
    return Snapshot("node", machine, config, offered, pods, cores=all_cores, kubelet_minor=34)


def predicted(manifest, snapshot):
    return predict(*pod_manifests([manifest]), NodeView.of(snapshot))


def outcome(manifest, snapshot):
    """kubelet's reason, or else the verdict."""
    prediction = predicted(manifest, snapshot)
    return prediction.reason or prediction.verdict


def recording(name, uids=None):
    replies = json.loads((DATA / f"recordings/{name}.json").read_text())
    uids = uids or replies.get("uids", {})
    pods = tuple(
        replace(pod, uid=uids.get(pod.name, "")) for pod in ListDecoder().decode(encode_list(replies["List"]))
    )
    snapshot = Snapshot(
        "node",
        MACHINE,
        STRICT,
        AllocatableDecoder().decode(encode_allocatable(replies["GetAllocatableResources"])),
        pods,
    )
    files = DATA / f"recordings/{name}.statefiles.json"
    return (
        replace(snapshot, state=read_state(json.loads(files.read_text()))[0]) if files.exists() else snapshot
    )


def read_state(files):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "device-plugins").mkdir()
        for path, content in files.items():
            (folder / path).write_text(content if isinstance(content, str) else json.dumps(content))
        return StateFiles(folder, folder / "device-plugins").read(static_requests=True)


def nrt_of(snapshot, **rules):
    return build_nrt(snapshot, compute_usage(snapshot, Rules(**rules)), Rules(**rules))


def amounts(snapshot, resource, field="available", **rules):
    return zone_amounts(nrt_of(snapshot, **rules), resource, field)


def kinds(snapshot, **rules):
    return [str(finding.kind) for finding in compute_usage(snapshot, Rules(**rules)).findings]


def assert_valid(nrt):
    zones = nrt["zones"]
    assert [zone["name"] for zone in zones] == [f"node-{index}" for index in range(len(zones))]
    assert len(zones) <= 64
    names = [[resource["name"] for resource in zone.get("resources", ())] for zone in zones]
    assert all(listed == sorted(set(names[0])) for listed in names)
    for zone in zones:
        assert {cost["name"] for cost in zone.get("costs", ())} <= {other["name"] for other in zones}
        for one in zone.get("resources", ()):
            assert 0 <= int(one["available"]) <= int(one["allocatable"]) <= int(one["capacity"])
