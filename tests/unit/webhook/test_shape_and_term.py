"""Which pods get the term, and what the term looks like."""

from tests.support.webhook import Index, shape_of, waiting_pod
from tests.testbed.pods import GPU, burstable, limits, pod, unbound
from topo_updater.webhook.state.scope import Scope
from topo_updater.webhook.term import has_term_for, patch_for, term_for

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def test_the_digest_never_changes():
    """Running pods have it in their terms."""
    assert shape_of(pod("p", limits(4, 2), init=[limits(1)])).digest == "5c0348c4b36680bc3f0a"


def test_only_what_kubelet_aligns_makes_the_shape():
    plain = shape_of(pod("a", limits(gpu=2)))
    assert shape_of(burstable("b", cpu=3, memory="1Gi", **{GPU: 2})) == plain
    assert shape_of(pod("c", limits(gpu=2), sidecars=[limits(1)])) == plain
    others = [pod("d", limits(gpu=3)), pod("e", limits(1, 2)), pod("f", limits(gpu=2), init=[limits(gpu=1)])]
    assert len({plain, *map(shape_of, others)}) == 4


def test_memory_with_a_fraction_of_a_byte_is_a_shape_of_its_own_that_no_node_takes():
    fractional = shape_of(pod("p", limits(1, memory="6.4Gi")))
    rounded_up = shape_of(pod("p", limits(1, memory="6871947674")))
    assert fractional != rounded_up
    index = Index()
    index.add_node()
    assert index.state().refuses(fractional) and not index.state().refuses(rounded_up)


def test_an_existing_affinity_is_kept():
    theirs = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "a"}}}
    affinity = {"nodeAffinity": {"x": 1}, "podAntiAffinity": {REQUIRED: [theirs], "preferred": [2]}}
    ours = term_for("abc")
    (operation,) = patch_for({"metadata": {}, "spec": {"affinity": affinity}}, ours)
    assert operation["value"] == {
        "nodeAffinity": {"x": 1},
        "podAntiAffinity": {REQUIRED: [theirs, ours], "preferred": [2]},
    }


def test_the_descheduler_finds_no_blocking_pod_through_the_term():
    """It reads only `namespaces`. Our own has blocking pods too: the daemons, and whatever shares it."""
    assert term_for("abc")["namespaces"] == ["topo-updater-none"]


def test_a_second_call_changes_the_term_only_if_the_shape_has_changed():
    manifest = waiting_pod("p", 2)
    assert patch_for(manifest, term_for(shape_of(manifest).digest)) == []
    (operation,) = patch_for(manifest, term_for("other"))
    assert has_term_for({"affinity": operation["value"]}, "other")
    assert not has_term_for({"affinity": operation["value"]}, shape_of(manifest).digest)


def test_a_copy_of_a_blocking_pod_loses_the_label():
    manifest = {"metadata": {"labels": {"app": "a", "blocks.topo-updater.io/abc": "1"}}, "spec": {}}
    assert patch_for(manifest, None) == [
        {"op": "remove", "path": "/metadata/labels/blocks.topo-updater.io~1abc"}
    ]


def test_whose_pods_it_acts_on():
    scope = Scope("topo-updater", frozenset(["default-scheduler"]))
    plain = unbound(pod("p"))
    assert scope.covers(plain)
    assert not scope.covers(unbound(plain, "hami-scheduler"))
    for metadata in (
        {"namespace": "kube-system"},
        {"namespace": "topo-updater"},
        {"labels": {"topo-updater.io/webhook": "ignore"}},
        {"ownerReferences": [{"kind": "DaemonSet"}]},
    ):
        assert not scope.covers(plain | {"metadata": plain["metadata"] | metadata})
