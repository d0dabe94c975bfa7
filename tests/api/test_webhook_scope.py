"""Which pods the API server sends to the webhook, and on which of them it acts."""

import re
from contextlib import suppress

import pytest

from tests.support.webhook import object_with, raw_node
from tests.testbed.api import NRTS, PODS, ApiError
from tests.testbed.webhook import Webhooks
from topo_updater.webhook.term import SHELVED_LABEL, term_for

GPUS = {"limits": {"example.com/gpu": "2"}}
GUARANTEED = {"limits": {"cpu": "2", "memory": "1Gi"}}
COPIED_TERM = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term_for("abc")]}}


@pytest.fixture(scope="module", autouse=True)
def webhooks(bed):
    bed.api.call("POST", "/api/v1/nodes", {"metadata": {"name": "node"}, "status": raw_node()["status"]})
    bed.api.call("POST", NRTS, object_with())
    with Webhooks(bed, replicas=1) as made:
        made.give_time()
        yield made


def container(name, resources):
    return {"name": name, "image": "image", "resources": resources}


def pod_with(asked, labels=None, **spec):
    return {
        "metadata": {"name": "p", "labels": labels},
        "spec": {"containers": [container("app", asked)], **spec},
    }


def create(bed, manifest):
    return bed.api.call("POST", f"{PODS}?dryRun=All", manifest)


def counted(bed, metric):
    """The API server's own count for our mutating webhook."""
    sample = rf'apiserver_admission_{metric}{{.*name="term.topo-updater.io".*}} (\d+)'
    return sum(map(int, re.findall(sample, bed.api.get("/metrics")["text"])))


@pytest.mark.parametrize(
    "manifest",
    [
        pod_with({}),
        pod_with({"requests": {"cpu": "2", "memory": "1Gi"}}),
        pod_with({"requests": {"cpu": "1"}, **GUARANTEED}),
        pod_with({"limits": {"memory": "1Gi", "hugepages-2Mi": "2Mi"}}),
        pod_with(GPUS, nodeName="node"),
    ],
    ids=["best-effort", "requests", "higher-limits", "hugepages", "bound"],
)
def test_a_pod_that_we_would_not_change_never_waits_for_us(bed, manifest):
    counts = ("webhook_admission_duration_seconds_count", "match_condition_evaluation_errors_total")
    before = [counted(bed, metric) for metric in counts]
    create(bed, manifest)
    assert [counted(bed, metric) for metric in counts] == before
    create(bed, pod_with(GPUS))
    assert counted(bed, counts[0]) > before[0]


@pytest.mark.parametrize(
    "manifest",
    [
        pod_with(GPUS),
        pod_with({}, initContainers=[container("first", GPUS)]),
        pod_with(GUARANTEED),
        pod_with({"requests": {"cpu": "2000m", "memory": str(1 << 30)}, **GUARANTEED}),
        pod_with(GPUS, resources=GUARANTEED),
        pod_with(GPUS, schedulerName="gke.io/optimize-utilization-scheduler"),
    ],
    ids=["gpus", "init", "guaranteed", "other-spelling", "pod-level", "packed-by-gke"],
)
def test_a_pod_that_kubelet_could_refuse_gets_the_term(bed, manifest):
    assert "affinity" in create(bed, manifest)["spec"]


@pytest.mark.parametrize("spec", [{}, {"nodeName": "node"}], ids=["unbound", "bound"])
@pytest.mark.parametrize(
    "copied",
    [
        {"labels": {"blocks.topo-updater.io/abc": "1"}},
        {"labels": {SHELVED_LABEL: "1"}},
        {"affinity": COPIED_TERM},
    ],
    ids=["label", "shelved", "term"],
)
def test_a_plain_pod_still_loses_what_it_has_copied_of_ours(bed, copied, spec):
    stored = create(bed, pod_with({}, **copied, **spec))
    assert "topo-updater" not in str([stored["metadata"].get("labels"), stored["spec"]])


@pytest.mark.parametrize(
    ("scheduler", "is_checked"), [("gke.io/optimize-utilization-scheduler", True), ("other", False)]
)
def test_an_eviction_is_checked_if_the_preemptors_scheduler_is_ours(bed, webhooks, scheduler, is_checked):
    skipped = 'evictions_total{result="skipped"}'
    before = webhooks.metric(skipped)
    mark = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    mark["message"] = f"{scheduler}: preempting"
    bed.api.call("POST", PODS, pod_with({}, nodeName="node"))
    with suppress(ApiError):  # the verdict does not matter here
        bed.api.call("PATCH", f"{PODS}/p/status", {"status": {"conditions": [mark]}})
    bed.api.delete(PODS, grace=0)
    assert webhooks.metric(skipped) - before == (0 if is_checked else 1)
    assert '"eviction"' in webhooks.replicas[0].log_text() or not is_checked
