"""What a replica keeps for each shape on each node. That product is a million on a large fleet."""

import gc
import random
import tracemalloc

import pytest

from tests.support.webhook import Index, Rig, gpu_holder, shape_of, waiting_pod
from topo_updater.runtime import timings
from topo_updater.webhook.state.answers import MAX_VERDICTS, Verdicts
from topo_updater.webhook.steering.demands import MAX_SHAPES
from topo_updater.webhook.steering.node_search import NodeSearch


@pytest.fixture
def held_bytes():
    """Gives the memory that the webhook's code has taken since the test's start, and still holds."""

    def measure():
        gc.collect()
        ours = tracemalloc.take_snapshot().filter_traces(
            [tracemalloc.Filter(True, "*/topo_updater/webhook/*")]
        )
        return sum(trace.size for trace in ours.traces)

    tracemalloc.start()
    yield measure
    tracemalloc.stop()


def fragmented(nodes):
    rig = Rig()
    for number in range(nodes):
        holders = [gpu_holder(f"left-{number}", 0, 1, 2), gpu_holder(f"right-{number}", 4, 5, 6)]
        rig.run_pods(holders, node=f"node-{number}")
    return rig


def test_shapes_that_have_the_same_pods_in_their_way_share_one_result():
    rig = fragmented(1)
    waiting = [waiting_pod(f"pair-{cpus}", 2, cpus) for cpus in (1, 2)]
    for manifest in waiting:
        rig.deny(manifest)
    assert len(rig.labelled()) == 1
    first, second = (rig.state("node-0").answers.blockers_of(shape_of(manifest)) for manifest in waiting)
    assert first.found and first is second


def test_a_quiet_node_forgets_the_search_for_a_shape_that_no_pod_has_any_more():
    rig = fragmented(1)
    past = waiting_pod("past", 2)
    rig.deny(past)
    assert rig.labelled() and rig.state("node-0").answers.blockers_of(shape_of(past))
    rig.delete_pod("past")
    assert not rig.labelled(after=timings.NEW_POD_WAIT + 1)
    assert rig.state("node-0").answers.blockers_of(shape_of(past)) is None


def test_verdicts_are_kept_for_all_shapes_in_demand_and_not_for_ever():
    shapes = [shape_of(waiting_pod("pod", gpus)) for gpus in range(1, MAX_VERDICTS + 2)]
    verdicts = Verdicts()
    asked = []

    def ask_model(shape):
        asked.append(shape)
        return False

    for shape in 2 * shapes[:MAX_SHAPES]:
        verdicts.of(shape, ask_model)
    assert asked == shapes[:MAX_SHAPES]
    for shape in (*shapes[MAX_SHAPES:], shapes[0]):
        verdicts.of(shape, ask_model)
    assert asked == [*shapes, shapes[0]]


def test_a_search_takes_less_than_a_byte_for_each_node_and_kind_of_pod(held_bytes):
    cluster = Index()
    nodes, kinds = 1000, 20
    for number in range(nodes):
        cluster.label_node(f"node-{number}", {})
    for number in range(kinds + 1):
        cluster.put_pod(waiting_pod(f"pod-{number}", 1, priority=number))
    first, *others = cluster.index.waiting_pods()
    search = NodeSearch(cluster.index, lambda reading, pod: True)
    assert next(search.find(first))
    before = held_bytes()
    assert all(next(search.find(pod)) for pod in others)
    assert held_bytes() - before < nodes * kinds


def test_a_search_finds_the_right_nodes_and_forgets_the_others_while_they_come_and_go():
    rng = random.Random(0)
    cluster = Index()
    cluster.put_pod(waiting_pod("pod", 1))
    pod = cluster.index.pod("default/pod")
    search = NodeSearch(cluster.index, lambda reading, _: "fits" in reading.totals.node.labels)
    fits = {}
    for number in range(500):
        name = rng.choice([f"node-{number}", *list(fits)[:1]])
        fits[name] = rng.random() < 0.5
        cluster.label_node(name, {"fits": ""} if fits[name] else {})
        if len(fits) > 10:
            gone = rng.choice(list(fits))
            del fits[gone]
            cluster.index.put_node(gone, None)
        search.begin_pass()
        among = rng.sample(list(fits), len(fits) // 2)
        assert [node.name for node in search.find(pod, among)] == list(filter(fits.get, among))
        assert (
            {node.name for node in search.find(pod)}
            == set(search.candidates(pod))
            == set(filter(fits.get, fits))
        )
        assert len(search._numbering) <= 2 * len(fits) + 1
