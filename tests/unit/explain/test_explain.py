import io
import json
import sys
from dataclasses import replace

import pytest
import yaml

from tests.support.snapshots import BUSY
from tests.testbed.pods import GPU, deployment, limits, pod
from topo_updater.mock.hami.card_shares import card_shares

TEMPLATE = {"spec": pod("p", limits("2000m", 1, "1.5Gi"))["spec"]}


@pytest.mark.parametrize(
    "manifest",
    [
        {"kind": "Pod", "status": {"phase": "Failed"}, **TEMPLATE},
        {"kind": "Deployment", "spec": {"template": TEMPLATE}},
        {"kind": "CronJob", "spec": {"jobTemplate": {"spec": {"template": TEMPLATE}}}},
        {"kind": "PyTorchJob", "spec": {"pytorchReplicaSpecs": {"Worker": {"template": TEMPLATE}}}},
        {"kind": "List", "items": [{"kind": "Service"}, {"kind": "Pod", **TEMPLATE}]},
        {"kind": "PodList", "items": [TEMPLATE]},
        json.dumps({"kind": "Pod", **TEMPLATE}),
        f"kind: Service\n---\n# comment\n{yaml.safe_dump({'kind': 'Pod', **TEMPLATE})}---\n".replace(
            "\n", "\r\n"
        ).encode("utf-8-sig"),
    ],
    ids=range(8),
)
def test_pods_are_found_as_people_write_them(explain, manifest):
    status, output, _ = explain(manifest, "-o", "json")
    (report,) = json.loads(output)["pods"]
    assert (status, report["containers"]) == (0, [{"name": "app-0", "zones": [["node-0"]], "cpus": ""}])


def test_a_refusal_says_per_zone_what_is_short_and_who_holds_it(explain):
    assert explain(pod("p", limits(8, 1)))[:2] == (
        1,
        """\
On node, policy single-numa-node, scope container:

Pod default/p: does not fit (TopologyAffinityError)
  No single zone has all that the container app-0 needs.
  node-0: needs 8 cpu, has 7 free
    held by default/trainer (7)
  node-1: needs 1 example.com/gpu, has 0 free
    held by default/trainer (2)
  It would fit the empty node. It fits now with cpu: 7 in app-0. It would also fit with cpu: 7.9 in
  app-0, and then shares its CPUs with other pods.
""",
    )


@pytest.mark.parametrize(
    ("manifest", "config", "expected"),
    [
        (pod("p", limits(8, 1)), {"policy": "best-effort"}, "fits"),
        (pod("p", limits(8, 1)), {"policy": "restricted"}, "TopologyAffinityError"),
        (pod("p", limits(gpu=3)), {"policy": "none"}, "UnexpectedAdmissionError"),
        (pod("p", limits(6), limits(12)), {}, "app-1: node-1"),
        (pod("p", limits(6), limits(12)), {"scope": "pod"}, "the pod as a whole"),
        (pod("p", limits(gpu=2), init=[limits(gpu=2)]), {}, "fits"),
        (pod("p", limits(gpu=2), sidecars=[limits(gpu=1)]), {}, "TopologyAffinityError"),
        (pod("p", {"cpu": "23500m"}), {}, "needs 23.5 cpu, has 23 free"),
        (pod("p", {"a/seats": 2}), {}, "OutOfa/seats"),
        (pod("p", {"a/unknown": 2}), {}, "The node has no a/unknown. kubelet would admit it"),
        (pod("trainer"), {}, "is already bound to"),
        (pod("p", limits(2)), {"options": frozenset(["full-pcpus-only"])}, "cores are not known"),
        (pod("p", limits(2)), {"options": frozenset(["new-option"])}, "new-option, which is not"),
    ],
)
def test_verdicts(explain, manifest, config, expected):
    status, output, _ = explain(manifest, **config)
    assert expected in output and status == (": fits" not in output)


def test_a_resource_whose_plugin_is_away_still_has_its_topology(explain):
    away = replace(BUSY, allocatable=replace(BUSY.allocatable, devices={}), node_capacity={GPU: 4})
    output = explain(pod("p", limits(2, 1)), snapshot=away)[1]
    assert "TopologyAffinityError" in output and f"needs 1 {GPU}, has 0 free" in output


def with_resources(resources):
    return f"kind: Pod\nspec: {{containers: [{{name: c, {resources}}}]}}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no Pod"),
        ("just words", "not a Kubernetes object"),
        ("kind: Pod\nspec:", "containers: is missing"),
        ("kind: Job\nspec: {template: {spec: {contaners: [{}]}}}", "did you mean containers?"),
        (with_resources("resources: , limits: {cpu: 1}"), "limits belongs under resources"),
        (with_resources("resource: {}"), "did you mean resources?"),
        (with_resources("resources: {limit: {}}"), "did you mean limits?"),
        (with_resources("resources: {limits: {memroy: 1Gi}}"), "did you mean memory?"),
        (with_resources("resources: {limits: {memory: 1GB}}"), "memory: '1GB' is not a quantity"),
        (with_resources(f"resources: {{limits: {{{GPU}: 0.5}}}}"), "a whole number"),
        (with_resources("resources: {limits: {cpu: 1}, requests: {cpu: 2}}"), "above its limit"),
        pytest.param("#" * (2 << 20), "limit of 1 MiB", id="large"),
    ],
)
def test_a_wrong_file_exits_2_and_names_the_cause(explain, text, message):
    status, output, errors = explain(text)
    assert (status, output) == (2, "") and message in errors


def test_a_device_request_without_its_limit_gets_a_note(explain):
    assert "API server refuses" in explain(with_resources(f"resources: {{requests: {{{GPU}: 1}}}}"))[1]


def test_null_values_are_no_values(explain):
    assert explain(with_resources("resources: {limits: {cpu: ~}, requests: }, restartPolicy: null"))[0] == 0


def test_without_kubelet_it_does_not_guess(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps(pod("p")).encode())))
    status, output, _ = cli("explain", "-")
    assert status == 1 and "cannot tell" in output and "kubelet was not reached" in output


def said(explain, manifest, **more):
    return json.loads(explain(manifest, "-ojson", **more)[1])["pods"][0]


@pytest.mark.parametrize(
    ("manifest", "fits_when_empty", "change"),
    [
        (pod("p", limits(12, 2)), True, "cpu: 7 in app-0"),
        (pod("p", limits(17)), False, "cpu: 16 in app-0"),
        (pod("p", limits(2, 3, "40Gi")), False, f"{GPU}: 2 in app-0 and memory: 29Gi in app-0"),
        (pod("p", {"cpu": "23500m"}), True, "cpu: 23 in app-0"),
        (pod("p", {"a/seats": 5}), False, "a/seats: 4 in app-0"),
    ],
    ids=range(5),
)
def test_never_is_told_from_not_now_with_the_smallest_change(explain, manifest, fits_when_empty, change):
    report = said(explain, manifest)
    assert (report["schedulable"], report["fitsEmptyNode"], report["smallestChange"]) == (
        False,
        fits_when_empty,
        change,
    )
    assert ("held by" in explain(manifest)[1]) == fits_when_empty


@pytest.mark.parametrize(
    ("gpumem", "cards", "total", "cause"),
    [
        (15360, 2, 30720, ""),
        (15361, 1, 30720, "the largest card has 15360"),
        (15361, 1, None, "the largest card has 15360"),
        (1537, 1, 3072, "the largest card has 1536"),
        (100, 3, 30720, "the node has 2 such cards"),
        (100, 1, None, ""),
    ],
)
def test_a_share_must_fit_one_card(explain, gpumem, cards, total, cause):
    amounts = {**BUSY.node_allocatable, "nvidia.com/gpu": 20} | (
        {"nvidia.com/gpumem": total} if total else {}
    )
    shares = card_shares({"hami.io/node-nvidia-register": "a,10,15360,100,T4,0,true:" * 2}, amounts)
    manifest = pod("p", {"nvidia.com/gpu": cards, "nvidia.com/gpumem": gpumem})
    report = said(explain, manifest, snapshot=replace(BUSY, node_allocatable=amounts), cards=shares)
    assert (report["verdict"], report["schedulable"]) == ("admitted", not cause) and cause in report[
        "schedulerCause"
    ]


@pytest.mark.parametrize(("replicas", "fit"), [(0, 0), (1, 1), (3, 3), ("50", 4)])
def test_how_many_replicas_fit(explain, replicas, fit):
    assert said(explain, deployment(pod("p", limits(5)), replicas))["replicasThatFit"] == fit


def test_documents_without_a_pod_template_are_named(explain):
    serving = {"kind": "InferenceService", "metadata": {"name": "llm"}, "spec": {"predictor": {}}}
    assert "Skipped, for having no pod template: InferenceService llm" in explain([serving, pod("p")])[1]
    assert "only InferenceService llm" in explain(serving)[2]
