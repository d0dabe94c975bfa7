"""The webhook against a real API server, under the shipped account and policies. The test binds the pods."""

import base64
import json
import re
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPSConnection

import pytest
import yaml

from tests.support.proxy import Proxy
from tests.support.token import is_allowed
from tests.support.webhook import gpu_holder, object_with, raw_node
from tests.testbed.api import NRTS, PODS, ApiError
from tests.testbed.control_plane import MANIFESTS, NAMESPACE
from tests.testbed.exporter import TOPO_UPDATER, Exporter
from tests.testbed.pods import limits, pod, unbound
from tests.testbed.processes import free_port
from tests.testbed.toolchain import REPO
from tests.testbed.waiting import until, until_equal
from tests.testbed.webhook import CONFIGURATIONS, SECRET, Webhooks, updates_are_refused
from topo_updater.runtime import timings
from topo_updater.webhook.steering.inbox import AUDIT, RUNS_SPLIT, WRONG_ALIGNMENT
from topo_updater.webhook.steering.reporter import LABEL_REFUSED
from topo_updater.webhook.steering.shelver import FITS_NO_ZONE
from topo_updater.webhook.term import SHELVED_LABEL
from topo_updater.webhook.tls.certificate import Certificate

ACCOUNT = "topo-updater-webhook"
OUR_EVENTS = (FITS_NO_ZONE, LABEL_REFUSED, RUNS_SPLIT, WRONG_ALIGNMENT, AUDIT)
LABEL = "blocks.topo-updater.io/abc"
OPTED_OUT = {"topo-updater.io/webhook": "ignore"}
SHIPPED = list(yaml.safe_load_all((MANIFESTS / "webhook/topo-updater.yaml").read_text()))


@pytest.fixture(scope="module")
def proxy(bed):
    with closing(Proxy(bed.api)) as made:
        yield made


@pytest.fixture(scope="module")
def webhooks(bed, proxy):
    metadata = {"name": "node", "labels": {"kubernetes.io/hostname": "node"}}
    bed.api.call("POST", "/api/v1/nodes", {"metadata": metadata, "status": raw_node()["status"]})
    bed.api.call("POST", NRTS, object_with())
    with Webhooks(bed, kubeconfig=bed.kubeconfig("webhook", bed.tokens["admin"], proxy.url)) as made:
        yield made


@pytest.fixture
def node(bed, webhooks, proxy):
    """An empty node whose object only the test writes."""
    yield
    print(*(replica.log_text()[-3000:] for replica in webhooks.replicas))
    proxy.heal()
    bed.api.delete(PODS, grace=0)
    publish(bed)
    bed.api.call("PATCH", f"{NRTS}/node", {"metadata": {"annotations": None}})


def publish(bed, *holders):
    content = object_with(*holders)
    bed.api.call("PATCH", f"{NRTS}/node", {key: content[key] for key in ("zones", "attributes")})


def create(bed, name, gpus, **spec):
    manifest = unbound(pod(name, limits(gpu=gpus)))
    manifest["spec"] |= spec
    return bed.api.call("POST", PODS, manifest)


def bind(bed, name, node="node"):
    """Returns the denial, or `bound`."""
    try:
        bed.api.call("POST", f"{PODS}/{name}/binding", {"metadata": {"name": name}, "target": {"name": node}})
    except ApiError as error:
        return json.loads(str(error)[4:])["message"].partition("denied the request: ")[2]
    return "bound"


def split_node(bed):
    """Leaves one GPU free in each zone."""
    holders = [
        gpu_holder(name, *numbers, uid=create(bed, name, 3, nodeName="node")["metadata"]["uid"])
        for name, numbers in {"left": (0, 1, 2), "right": (4, 5, 6)}.items()
    ]
    publish(bed, *holders)


def create_rivals(bed):
    """Leaves one zone with room, for one of the two pods whose names it returns."""
    publish(bed, gpu_holder("left", 0, 1, 2, uid=create(bed, "left", 3, nodeName="node")["metadata"]["uid"]))
    bed.api.call("PATCH", f"{PODS}/left/status", {"status": {"phase": "Running"}})
    create(bed, "pair", 2)
    create(bed, "three", 3)
    return ["pair", "three"]


def has_term(bed):
    stored = bed.api.call("POST", f"{PODS}?dryRun=All", unbound(pod("probe", limits(gpu=2))))
    return "affinity" in stored["spec"]


def test_of_two_shapes_that_are_bound_at_once_only_one_is_in_flight(bed, webhooks, node):
    """Each fits alone, and only one of them fits."""
    names = create_rivals(bed)
    with ThreadPoolExecutor(2) as threads:
        results = sorted(threads.map(lambda name: bind(bed, name), names))
    assert results == ["bound", "node is still admitting other pods; the pod is tried again"]


def test_equal_pods_are_in_flight_together_as_far_as_they_all_fit(bed, webhooks, node):
    for number in range(3):
        create(bed, f"three-{number}", 3)
    assert [bind(bed, f"three-{number}") == "bound" for number in range(3)] == [True, True, False]


def test_it_denies_what_kubelet_would_refuse_but_not_for_other_schedulers(bed, webhooks, node):
    split_node(bed)
    create(bed, "pair", 2)
    assert bind(bed, "pair").startswith(
        "topo-updater: kubelet on node would refuse the pod, because no single zone has"
    )
    assert "affinity" not in create(bed, "theirs", 2, schedulerName="other")["spec"]
    assert bind(bed, "theirs") == "bound"


def test_a_binding_to_a_new_node_waits_for_its_first_object(bed, webhooks, node):
    until_equal(lambda: webhooks.metric("waiting_pods"), 0)
    bed.api.call("POST", "/api/v1/nodes", {"metadata": {"name": "new"}, "status": raw_node()["status"]})
    daemon = pod("daemon")
    daemon["metadata"] = {"name": "daemon", "labels": {"app.kubernetes.io/name": "topo-updater"}}
    daemon["spec"] |= {"nodeName": "new", "serviceAccountName": "topo-updater"}
    bed.api.call("POST", f"/api/v1/namespaces/{NAMESPACE}/pods", daemon)
    create(bed, "wide", 5)
    until_equal(
        lambda: [replica.metric("topo_updater_webhook_waiting_pods") for replica in webhooks.replicas], [1, 1]
    )
    assert bind(bed, "wide", "new") == "new has not shown its zones yet; the pod is tried again"
    bed.api.call("POST", NRTS, object_with(node="new"))
    assert "kubelet on new would refuse the pod" in until(
        lambda: (said := bind(bed, "wide", "new")).count("kubelet") and said
    )
    bed.api.delete("/api/v1/nodes/new")
    bed.api.delete(f"/api/v1/namespaces/{NAMESPACE}/pods", grace=0)


@pytest.mark.parametrize("fault", [500, "hang"])
def test_cut_off_from_the_api_server_it_allows(bed, webhooks, proxy, node, fault):
    split_node(bed)
    create(bed, "pair", 2)
    assert bind(bed, "pair") != "bound"
    before = webhooks.metric('unknown_total{reason="api-server"}')
    proxy.fault = lambda method, path: fault
    assert bind(bed, "pair") == "bound"
    assert webhooks.metric('unknown_total{reason="api-server"}') == before + 1


def test_a_binding_is_not_held_back_for_an_object_that_we_cannot_read(bed, webhooks, proxy, node):
    create_rivals(bed)
    assert bind(bed, "pair") == "bound"
    before = webhooks.metric('unknown_total{reason="api-server"}')
    proxy.fault = lambda method, path: "hang"
    assert bind(bed, "three") == "bound"
    until_equal(lambda: webhooks.metric('unknown_total{reason="api-server"}'), before + 1)


def test_a_deleted_secret_and_a_removed_bundle_are_put_back(bed, webhooks):
    data = bed.api.get(SECRET)["data"]
    bed.api.delete(SECRET)
    until_equal(lambda: bed.api.get(SECRET)["data"], data)
    for path in CONFIGURATIONS:
        bed.api.call("PATCH", path, [{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}])
        until_equal(
            lambda path=path: bed.api.get(path)["webhooks"][0]["clientConfig"]["caBundle"], data["ca.crt"]
        )
    until(lambda: has_term(bed))


def test_a_new_replica_gets_ready_without_the_mutating_configuration(bed, webhooks):
    mutating = bed.api.get(CONFIGURATIONS[0])
    bed.api.delete(CONFIGURATIONS[0])
    port = free_port()
    command = [TOPO_UPDATER, "webhook", f"--kubeconfig={bed.admin_kubeconfig}", "--bind-address=127.0.0.1"]
    try:
        with Exporter(
            bed.launcher, [*command, f"--https-port={free_port()}", f"--port={port}"], port=port
        ) as new:
            until(new.is_ready)
            until(lambda: "no MutatingWebhookConfiguration" in new.log_text())
    finally:
        restored = mutating | {"metadata": {"name": mutating["metadata"]["name"]}}
        bed.api.call("POST", CONFIGURATIONS[0].rpartition("/")[0], restored)
    until(lambda: has_term(bed))


def served_certificate(webhooks):
    return ssl.get_server_certificate(("127.0.0.1", webhooks.port)).encode()


def test_a_certificate_near_its_end_is_renewed(bed, webhooks):
    old = Certificate.issue(["127.0.0.1"], time.time() - timings.CERTIFICATE_LIFE + 86400, None)
    bed.api.call("PATCH", SECRET, {"data": old.as_secret_data()})
    new = until(lambda: (stored := Certificate.from_secret(bed.api.get(SECRET)["data"])) != old and stored)
    assert old.pem in new.bundle and new.expires_at > time.time() + 300 * 86400
    until_equal(lambda: [served_certificate(webhooks) for _ in webhooks.replicas], [new.pem] * 2)
    until(lambda: has_term(bed))


def test_a_replica_that_cannot_renew_the_certificate_serves_the_stored_one(bed, webhooks):
    old = Certificate.issue(["127.0.0.1"], time.time() - timings.CERTIFICATE_LIFE + 86400, None)
    for replica in webhooks.replicas:
        replica.kill()
    bed.api.call("PATCH", SECRET, {"data": old.as_secret_data()})
    with updates_are_refused(bed, "secrets", SECRET):
        for replica in webhooks.replicas:
            replica.start()
        until_equal(lambda: served_certificate(webhooks), old.pem)
        until(lambda: has_term(bed))
    until(lambda: old.pem not in [served_certificate(webhooks) for _ in webhooks.replicas])
    until(lambda: has_term(bed))


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b"not JSON", {}, 400),
        (b"[" * 100_000, {}, 400),
        (b'{"request": {"uid": "1", "namespace": "a", "object": {"metadata": 1}}}', {}, 400),
        (b"", {"Content-Length": str(1 << 30)}, 413),
    ],
    ids=["text", "deep", "shape", "huge"],
)
@pytest.mark.parametrize("path", ["/pods", "/bindings", "/evictions"])
def test_a_bad_request_gets_a_clear_answer(bed, webhooks, path, body, headers, status):
    trusted = ssl.create_default_context(
        cadata=base64.b64decode(bed.api.get(SECRET)["data"]["ca.crt"]).decode()
    )
    with closing(HTTPSConnection("127.0.0.1", webhooks.port, context=trusted)) as connection:
        connection.request("POST", webhooks.path(path), body, headers)
        response = connection.getresponse()
        assert response.status == status
        assert re.search(
            "send an AdmissionReview|Maximum request body size 4194304", response.read().decode()
        )


def test_the_chart_has_the_configurations_that_it_registers_itself(bed, webhooks):
    def without_address(configuration):
        return [webhook | {"clientConfig": None} for webhook in configuration["webhooks"]]

    shipped = [manifest for manifest in SHIPPED if manifest["kind"].endswith("WebhookConfiguration")]
    for path, manifest in zip(CONFIGURATIONS, shipped, strict=True):
        renamed = manifest | {"metadata": {"name": "shipped"}}
        defaulted = bed.api.call("POST", f"{path.rpartition('/')[0]}?dryRun=All", renamed)
        assert without_address(defaulted) == without_address(bed.api.get(path))


def test_alerts_dashboard_and_docs_use_the_metrics_that_exist(webhooks):
    families = set(re.findall(r"# TYPE (topo_updater_webhook\w+)", webhooks.replicas[0].http("/metrics")[1]))

    def named_in(path):
        return set(re.findall(r"(topo_updater_webhook\w+?)(?:_bucket)?\b", (REPO / path).read_text()))

    assert named_in("docs/metrics.md") == families
    for name in ("webhook-alerts.yaml", "dashboard.json"):
        assert set() < named_in(f"manifests/chart/monitoring/{name}") <= families


def test_the_tokens_change_only_what_is_ours(bed, webhooks, node):
    here = f"{PODS}/{create(bed, 'here', 1, nodeName='node')['metadata']['name']}"
    kinds = ("Account", "Role", "RoleBinding", "Policy", "PolicyBinding")
    bed.apply(*(manifest for manifest in SHIPPED if manifest["kind"].endswith(kinds)))
    webhook = bed.token(ACCOUNT)
    node_uid = bed.api.get("/api/v1/nodes/node")["metadata"]["uid"]
    daemon = bed.token(bound_to={"kind": "Node", "name": "node", "uid": node_uid})

    def labels(**changed):
        return {"metadata": {"labels": changed}}

    def replace_field(path, value):
        return [{"op": "add", "path": f"/webhooks/0/{path}", "value": value}]

    def event(reason):
        about = {"kind": "Pod", "namespace": "default", "name": "here"}
        return {"metadata": {"generateName": "e"}, "involvedObject": about, "reason": reason}

    events = "/api/v1/namespaces/default/events"
    nrt = f"{NRTS}/node?fieldManager={ACCOUNT}"
    image = [{"op": "replace", "path": "/spec/containers/0/image", "value": "other"}]
    elsewhere = f"{PODS}/{create(bed, 'elsewhere', 1, nodeName='other')['metadata']['name']}"
    nominee = f"{PODS}/{create(bed, 'nominee', 1)['metadata']['name']}/status"
    bed.api.call("PATCH", nominee, {"status": {"nominatedNodeName": "node"}})
    refused = [
        (webhook, "PATCH", here, labels(app="a")),
        (webhook, "PATCH", here, image),
        (webhook, "PATCH", here, {"metadata": {"annotations": {"a": "b"}}}),
        (webhook, "PATCH", nrt, {"zones": []}),
        (webhook, "PATCH", nrt, {"metadata": {"annotations": {"a": "b"}}}),
        (webhook, "POST", events, event("Other")),
        (webhook, "POST", SECRET.rpartition("/")[0], {"metadata": {"name": "other"}}),
        (webhook, "PATCH", CONFIGURATIONS[0], replace_field("failurePolicy", "Fail")),
        (webhook, "PATCH", CONFIGURATIONS[0], replace_field("rules/0/resources", ["secrets"])),
        (webhook, "PATCH", CONFIGURATIONS[1], replace_field("clientConfig/url", "https://127.0.0.1:1")),
        (daemon, "PATCH", here, labels(**{LABEL: "1"})),
        (daemon, "PATCH", here, image),
        (
            webhook,
            "PATCH",
            CONFIGURATIONS[1],
            [{"op": "add", "path": "/webhooks/1/failurePolicy", "value": "Fail"}],
        ),
        (webhook, "PATCH", CONFIGURATIONS[1], [{"op": "remove", "path": "/webhooks/1"}]),
        (webhook, "PATCH", f"{here}/status", {"status": {"phase": "Failed"}}),
        (webhook, "PATCH", f"{here}/status", labels(app="a")),
        (daemon, "PATCH", elsewhere, labels(**{LABEL: None})),
        ("", "PATCH", here, labels(**{LABEL: "1"})),
        ("", "PATCH", here, labels(**{SHELVED_LABEL: "true"})),
        (
            "",
            "POST",
            PODS,
            pod("p") | {"metadata": {"name": "p", "labels": {SHELVED_LABEL: "", **OPTED_OUT}}},
        ),
    ]
    allowed = [
        (webhook, "PATCH", here, labels(**{LABEL: "1"})),
        (webhook, "PATCH", nrt, {"metadata": {"annotations": {"topo-updater.io/in-flight": "1"}}}),
        (webhook, "PATCH", here, labels(**{SHELVED_LABEL: "true"})),
        (webhook, "POST", events, event("WaitingForZone")),
        *((webhook, "POST", events, event(reason)) for reason in OUR_EVENTS),
        ("", "POST", PODS, pod("p") | {"metadata": {"name": "p", "labels": {SHELVED_LABEL: "copied"}}}),
        (webhook, "PATCH", nominee, {"status": {"nominatedNodeName": None}}),
        (
            webhook,
            "PATCH",
            CONFIGURATIONS[1],
            [{"op": "add", "path": "/webhooks/1/clientConfig/caBundle", "value": ""}],
        ),
        (webhook, "PATCH", SECRET, {"data": {"a": ""}}),
        (webhook, "PATCH", CONFIGURATIONS[0], replace_field("clientConfig/caBundle", "")),
        (daemon, "PATCH", here, labels(**{LABEL: None})),
        ("", "PATCH", here, labels(app="a")),
    ]
    until(lambda: bed.api.call("GET", PODS, token=webhook))
    try:
        until_equal(lambda: [case[1:] for case in refused if is_allowed(bed, *case)], [])
        assert [case[1:] for case in allowed if not is_allowed(bed, *case)] == []
    finally:
        bed.kubectl("delete", "validatingadmissionpolicybindings", "--all")


def test_uninstall_leaves_no_configuration_and_no_label(bed, webhooks, node):
    split_node(bed)
    create(bed, "pair", 2)
    bind(bed, "pair")
    until(lambda: "blocks." in bed.kubectl("get", "pods", "--show-labels"))
    webhooks.replicas[0].kill()
    bed.launcher.run(TOPO_UPDATER, "webhook", "--uninstall", f"--kubeconfig={bed.admin_kubeconfig}")
    assert "blocks." not in bed.kubectl("get", "pods", "--show-labels")
    assert [bed.api.find(path) for path in CONFIGURATIONS] == [None, None]
    until(lambda: "no ValidatingWebhookConfiguration" in webhooks.replicas[1].http("/readyz")[1])
    assert webhooks.replicas[1].terminate() == 0
