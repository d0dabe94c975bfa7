"""`explain` on one node under `best-effort`."""

import random
from collections import Counter
from dataclasses import replace

from tests.support.fleet import waiting, words_of
from tests.support.snapshots import BUSY, STRICT, group, holder, pod_manifests, predicted, scene
from tests.testbed.pods import GPU, limits
from topo_updater.admission.alignment import ALIGNMENT_LABEL
from topo_updater.admission.alignment_prediction import predict_alignment
from topo_updater.admission.node_view import NodeView

FAR = waiting("far", limits(10, 1))
"""The busy node has these CPUs free only in the zone that has no free GPU."""


def with_labels(labels):
    return FAR | {"metadata": {"name": "far", "labels": labels}}


def test_a_split_pod_fits_unless_it_requires_alignment(explain):
    status, output, _ = explain(FAR, policy="best-effort")
    assert status == 0 and "fits It would be split over zones" in words_of(output)

    status, output, _ = explain(with_labels({ALIGNMENT_LABEL: "required"}), policy="best-effort")
    text = words_of(output)
    assert status == 1 and "It requires alignment" in text and "kubelet would admit it." in text
    assert f"node-1: needs 1 {GPU}, has 0 free held by default/trainer (2)" in text
    assert "It would fit the empty node. It fits now with cpu: 7 in app-0." in text


def test_labels_of_a_wrong_form_stop_nothing(explain):
    for labels in (["a"], "a", {ALIGNMENT_LABEL: ["required"]}, {ALIGNMENT_LABEL: None}):
        assert explain(with_labels(labels), policy="best-effort")[0] == 0


def test_a_pod_is_aligned_just_where_restricted_admits_it():
    rng = random.Random(31)
    seen = Counter()
    for _ in range(300):
        gpus = [group(f"g{gpu}", gpu // 2) for gpu in rng.sample(range(4), rng.randrange(3))]
        resident = holder("resident", rng.sample(range(1, 16), rng.randrange(15)), gpus=gpus)
        config = replace(STRICT, policy="best-effort", scope=rng.choice(["container", "pod"]))
        totals = {"node_allocatable": BUSY.node_allocatable, "node_millicpus": 30_000, "kubelet_minor": 34}
        node = scene(resident, config=config, **totals)
        manifest = waiting(
            "p", *(limits(rng.randint(1, 10), rng.randrange(4)) for _ in range(rng.randint(1, 2)))
        )
        answer = predict_alignment(*pod_manifests([manifest]), NodeView.of(node), predicted(manifest, node))
        if not answer or answer.verdict == "unknown":
            continue
        restricted = replace(node, config=replace(config, policy="restricted"))
        verdicts = tuple(
            predicted(manifest, one).verdict for one in (restricted, replace(restricted, pods=()))
        )
        expected = {("refused", "admitted"): "split", ("refused", "refused"): "neither"}.get(
            verdicts, "aligned"
        )
        assert answer.verdict == expected, (manifest, node)
        seen[expected] += 1
    assert len(seen) == 3
