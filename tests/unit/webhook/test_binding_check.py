"""The binding check's calls and waiting, in virtual time."""

import asyncio

import pytest

from tests.support.virtual_loop import Hangs, later, run_virtually
from tests.support.webhook import Rig, gpu_holder, object_with, raw_node, waiting_pod
from topo_updater.cluster.client import ApiError
from topo_updater.runtime import timings
from topo_updater.webhook import denials
from topo_updater.webhook.checks.binding import Binding, BindingCheck
from topo_updater.webhook.state.informers import lean_node

MODEL_THREADS = object()
RESIDENT = gpu_holder("resident", 6, 7)
SPLIT = [gpu_holder("left", 0, 1, 2), gpu_holder("right", 4, 5, 6)]


class Bench(Rig):
    """With an API server that has the node's object, and may be ahead of the index."""

    def __init__(self):
        super().__init__()
        self.add_node()
        self.check = BindingCheck(self.informers, self.inbox, MODEL_THREADS)
        self.world.client.call = self._serve
        self.calls = []
        self.fault = None
        self.unwatched_pods = {}

    def _serve(self, method, path, query=None, body=None):
        self.calls.append(method)
        if self.fault:
            raise self.fault
        name = path.rpartition("/")[2]
        stored = self.unwatched_pods.get(name) if "/pods/" in path else self._objects.get(name)
        if stored is None:
            raise ApiError(404, "not found")
        if method == "PATCH":
            if body["metadata"]["resourceVersion"] != stored["metadata"]["resourceVersion"]:
                raise ApiError(409, "conflict")
            stored["metadata"] = self._metadata(name) | {"annotations": body["metadata"]["annotations"]}
        return stored

    def publish_unseen(self, *holders):
        self._objects["node"] = object_with(*holders) | {"metadata": self._metadata("node")}

    def bind(self, name, node="node", meanwhile=None):
        """Returns the result, and the seconds that it took."""

        async def ask():
            other = asyncio.create_task(later(*meanwhile)) if meanwhile else None
            decision = await self.check.check(Binding("default", name, name, node))
            self.executors = asyncio.get_running_loop().executors
            assert other is None or other.done()
            return decision

        began = self.clock.now()
        decision = run_virtually(self.clock, ask())
        result = f"unknown {decision.detail}" if decision.result == "unknown" else decision.result
        return result, round(self.clock.now() - began, 1)

    def admit(self, name, *gpus):
        self.put_pod(waiting_pod(name, len(gpus), nodeName="node"), "Running")
        self.publish(RESIDENT, gpu_holder(name, *gpus))


@pytest.fixture
def bench():
    made = Bench()
    made.put_pod(waiting_pod("pair", 2))
    made.put_pod(waiting_pod("three", 3))
    return made


def test_a_binding_that_fits_costs_one_write_and_leaves_the_model_to_another_thread(bench):
    assert bench.bind("pair") == ("fits", 0) and bench.calls == ["PATCH"]
    assert bench.executors["decide"] is MODEL_THREADS


def test_pods_of_different_shapes_go_together_where_no_order_gets_one_refused(bench):
    assert bench.bind("pair") == bench.bind("three") == ("fits", 0)


def test_a_binding_waits_until_the_object_shows_the_earlier_pod(bench):
    bench.run_pods([RESIDENT])
    bench.bind("pair")
    assert bench.bind("three", meanwhile=(1, lambda: bench.admit("pair", 4, 5))) == ("fits", 1)


def test_a_later_record_does_not_prolong_the_wait_for_a_pod_that_is_gone(bench):
    bench.run_pods([RESIDENT])
    for name in ("gone", "twin"):
        bench.put_pod(waiting_pod(name, 1))
    bench.bind("gone")
    bench.delete_pod("gone")
    bench.clock.sleep(timings.BINDING_STORED_WAIT - 1)
    assert bench.bind("twin") == ("fits", 0)
    bench.admit("twin", 3)
    assert bench.bind("three") == ("fits", pytest.approx(1, abs=0.1))


def test_it_is_denied_when_its_time_runs_out(bench):
    bench.run_pods([RESIDENT])
    bench.bind("pair")
    assert bench.bind("three") == ("busy", timings.BINDING_HOLD)


def test_it_is_allowed_instead_if_the_api_server_does_not_answer(bench):
    bench.run_pods([RESIDENT])
    bench.bind("pair")
    bench.fault = Hangs()
    assert bench.bind("three") == ("unknown api-server", timings.BINDING_HOLD)


@pytest.mark.parametrize(("fault", "seconds"), [(ApiError(500, "down"), 0), (Hangs(), timings.BINDING_CALL)])
def test_a_write_that_fails_allows_the_binding(bench, fault, seconds):
    bench.fault = fault
    assert bench.bind("pair") == ("unknown api-server", seconds)


def test_after_a_conflict_it_decides_on_the_newer_object(bench):
    for held in SPLIT:
        bench.put_pod(waiting_pod(held.name, 3, nodeName="node"))
        bench.edit_pod(held.name, deletionTimestamp="2026-02-02T00:00:00Z")  # so they are not waited for
    bench.publish_unseen(*SPLIT)
    assert bench.bind("pair")[0] == "refused" and bench.calls == ["PATCH", "GET", "GET"]


def test_a_denial_does_not_rest_on_an_old_object(bench):
    bench.run_pods(SPLIT)
    bench.publish_unseen(SPLIT[0])
    assert bench.bind("pair")[0] == "fits"


def test_a_pod_that_the_watch_has_not_brought_is_read_and_briefly_waited_for(bench):
    manifest = waiting_pod("new", 2)
    manifest["metadata"]["uid"] = "new"
    bench.unwatched_pods["new"] = manifest
    assert bench.bind("new", meanwhile=(0.3, lambda: bench.put_pod(manifest))) == ("fits", 0.3)
    assert bench.bind("absent") == ("skipped", 0)


def test_bindings_wait_for_a_starting_daemon_but_not_for_long(bench):
    bench.index.put_node("new", lean_node(raw_node("new")))
    bench.add_daemon("new")
    results = [bench.bind("pair", "new") for _ in range(42)]
    assert [result for result, _ in results][38:] == [
        "busy",
        "busy",
        "unknown no-object",
        "unknown no-object",
    ]
    assert sum(seconds for _, seconds in results) == timings.DAEMON_WAIT


def test_a_pod_without_the_term_is_let_through_in_the_end(bench):
    bench.run_pods(SPLIT)
    bench.put_pod(waiting_pod("old", 2, affinity={}))
    bench.edit_pod("old", ownerReferences=[{"kind": "Job", "uid": "job", "controller": True}])
    assert bench.bind("old")[0] == "refused"
    bench.clock.sleep(timings.WAIT_WITHOUT_TERM + 1)
    assert bench.bind("old")[0] == "unknown no-term"


@pytest.mark.parametrize(
    ("has_controller", "has_victim", "result"),
    [(True, True, "unknown no-term"), (True, False, "refused"), (False, True, "refused")],
)
def test_a_pod_without_the_term_does_not_evict_in_vain_twice(bench, has_controller, has_victim, result):
    bench.run_pods([*SPLIT, gpu_holder("victim", 3)])
    bench.put_pod(waiting_pod("old", 2, affinity={}, priority=5))
    if has_controller:
        bench.edit_pod("old", ownerReferences=[{"kind": "Job", "uid": "job", "controller": True}])
    bench.set_status("old", nominatedNodeName="node")
    if has_victim:
        bench.preempt("victim")
    bench.delete_pod("victim")
    bench.publish(*SPLIT)
    assert bench.bind("old")[0] == result


def test_a_denial_keeps_the_pods_nomination_in_its_text_unless_that_node_has_no_room(bench):
    bench.run_pods(SPLIT)
    bench.set_status("pair", nominatedNodeName="other")
    decision = run_virtually(bench.clock, bench.check.check(Binding("default", "pair", "pair", "node")))
    assert denials.lacked_room(decision.denial) and denials.node_of_kept_room(decision.denial) == "other"
    bench.set_status("pair", nominatedNodeName="node")
    decision = run_virtually(bench.clock, bench.check.check(Binding("default", "pair", "pair", "node")))
    assert denials.lacked_room(decision.denial) and not denials.node_of_kept_room(decision.denial)


def test_no_room_is_kept_on_a_node_that_we_have_nominated_and_the_scheduler_has_passed_over(bench):
    bench.run_pods(SPLIT)
    bench.fail_binding("pair")
    bench.set_status("pair", nominatedNodeName="other")
    decision = run_virtually(bench.clock, bench.check.check(Binding("default", "pair", "pair", "node")))
    assert denials.lacked_room(decision.denial) and not denials.node_of_kept_room(decision.denial)


def test_one_record_covers_the_pods_that_have_queued_behind_it_as_far_as_all_fit(bench):
    bench.run_pods([RESIDENT])
    bench.bind("pair")
    names = ["three", "a", "b", "c", "d"]
    for name in names[1:]:
        bench.put_pod(waiting_pod(name, 1))

    async def burst():
        admission = asyncio.create_task(later(1, lambda: bench.admit("pair", 4, 5)))
        decisions = await asyncio.gather(
            *(bench.check.check(Binding("default", name, name, "node")) for name in names)
        )
        assert admission.done()
        return [decision.result for decision in decisions]

    bench.calls.clear()
    assert run_virtually(bench.clock, burst()) == ["fits", "fits", "busy", "busy", "busy"]
    assert bench.calls.count("PATCH") == 1
