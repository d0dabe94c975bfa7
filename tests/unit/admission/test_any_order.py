"""The quick proof that every order is admitted, against the model's verdict on each order."""

import random
from collections import Counter
from itertools import permutations

from tests.support.snapshots import nrt_of
from tests.support.webhook import Index, raw_node, shape_of
from tests.testbed.pods import limits, pod
from tests.unit.admission.test_node_kind import random_node
from topo_updater.admission.decision import UndecidedError
from topo_updater.fleet.published_object import PublishedObject
from topo_updater.webhook.state.informers import lean_node


def state_of(snapshot):
    index = Index().index
    index.put_node("node", lean_node(raw_node()))
    index.put_object("node", PublishedObject.of(nrt_of(snapshot) | {"metadata": {"name": "node"}}))
    return index.read("node").state


def small_pod(rng):
    def containers(*counts):
        sizes = (("500m", 1, 1, 2, 3), (0, 0, 0, 1, 1, 2), ("1Gi", "1Gi", "3Gi", "9Gi"))
        return [limits(*map(rng.choice, sizes)) for _ in range(rng.choice(counts))]

    return pod("p", *containers(1, 1, 2), init=containers(0, 0, 0, 0, 0, 1), sidecars=containers(0, 0, 0, 1))


def some_order_is_refused(state, shapes):
    try:
        return not all(state.admits_all(order) for order in permutations(shapes))
    except UndecidedError:
        return False


def test_no_order_is_refused_where_the_proof_holds():
    rng = random.Random(1)
    seen = Counter()
    for _ in range(700):
        node, free = random_node(rng)
        state = state_of(node)
        shapes = [shape_of(small_pod(rng)) for _ in range(rng.randint(2, 3))]
        wanted = sum((Counter(shape.requests.total()) for shape in shapes), Counter())
        if all(amount <= free[name] for name, amount in wanted.items()):
            is_proven = state.admits_in_any_order(shapes)
            is_refused = some_order_is_refused(state, shapes)
            assert not (is_proven and is_refused), (node, shapes)
            seen[is_proven, is_refused] += 1
    assert min(seen[True, False], seen[False, True]) > 30, seen
