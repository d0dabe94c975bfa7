"""`explain` and `slots` count what the API server adds to a pod."""

import base64
import json
import ssl
import threading
from dataclasses import fields, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from tests.support.fleet import (
    outcomes,
    waiting,
    words_of,
)
from tests.testbed.api import PODS
from tests.testbed.pods import limits
from tests.testbed.waiting import until
from topo_updater.admission.pod_spec import PodManifest, pod_manifest
from topo_updater.cluster.client import Client
from topo_updater.runtime import Clock
from topo_updater.workloads.dry_run import as_created
from topo_updater.workloads.manifests import read_workloads, with_spec

SIDECAR = {"name": "proxy", "image": "proxy", "resources": {"limits": {"cpu": "8", "memory": "1Gi"}}}


class Injector(BaseHTTPRequestHandler):
    """A mutating webhook that puts a sidecar first, as a service mesh may, and obeys the label `node`."""

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        steps = [{"op": "add", "path": "/spec/containers/0", "value": SIDECAR}]
        if node := review["request"]["object"]["metadata"]["labels"].get("node"):
            steps.append({"op": "add", "path": "/spec/nodeName", "value": node})
        patch = json.dumps(steps).encode()
        response = {"allowed": True, "patchType": "JSONPatch", "patch": base64.b64encode(patch).decode()}
        body = json.dumps(review | {"response": response | {"uid": review["request"]["uid"]}}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def injector(bed, fleet):
    """It serves the pods that have the label `inject`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(bed.folder / "tls.crt", bed.folder / "tls.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Injector) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        authority = base64.b64encode((bed.folder / "tls.crt").read_bytes()).decode()
        webhook = {
            "name": "inject.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": f"https://127.0.0.1:{server.server_port}", "caBundle": authority},
            "objectSelector": {"matchLabels": {"inject": "true"}},
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
            ],
        }
        fleet.create(
            {"kind": "MutatingWebhookConfiguration", "metadata": {"name": "inject"}, "webhooks": [webhook]}
        )
        yield
        server.shutdown()


def stateful_set(container, labels=None, **spec):
    """A Pod could not have its claim template's mount, nor its account, which is not there yet."""
    mounts = [{"name": "data", "mountPath": "/data", "readOnly": True}]
    container |= {"name": "main", "image": "server", "volumeMounts": mounts}
    container |= {"ports": [{"containerPort": "80"}], "env": [{"name": "DEBUG", "value": "true"}]}
    template = {
        "metadata": {"labels": labels},
        "spec": {"containers": [container], "serviceAccountName": "new", **spec},
    }
    claims = [{"metadata": {"name": "data"}, "spec": {"resources": {"requests": {"storage": "1Gi"}}}}]
    return {
        "kind": "StatefulSet",
        "metadata": {"name": "db"},
        "spec": {"template": template, "volumeClaimTemplates": claims},
    }


def test_a_pod_is_judged_as_it_would_reach_kubelet(bed, fleet, injector, topo, report, viewer):
    fleet.add_node("gpu-1")
    default_memory = {"limits": [{"type": "Container", "default": {"memory": "1Gi"}}]}
    fleet.create({"kind": "LimitRange", "metadata": {"name": "defaults"}, "spec": default_memory})
    overhead = {"handler": "vm", "overhead": {"podFixed": {"cpu": "29"}}}
    fleet.create({"kind": "RuntimeClass", "metadata": {"name": "vm"}, **overhead})
    made_guaranteed = stateful_set({"resources": {"Limits": {"cpu": 20}}})
    boxed = stateful_set({"resources": {"limits": {"cpu": 2}}}, runtimeClassName="vm")
    meshed = stateful_set({"resources": {"limits": {"cpu": 17}}}, labels={"inject": "true"})

    for workload, reason, change in (
        (made_guaranteed, "TopologyAffinityError", "changes the requests or limits of main"),
        (boxed, "OutOfcpu", "adds the overhead of a RuntimeClass"),
        (meshed, "TopologyAffinityError", "adds the container proxy"),
    ):
        until(
            lambda workload=workload, change=change: change in words_of(topo("explain", "-A", workload)[1]),
            10,
        )
        assert outcomes(report("explain", "-A", workload)) == {"gpu-1": reason}
        assert outcomes(report("explain", "-A", "--as-written", workload)) == {"gpu-1": "admitted"}

    output = topo("slots", meshed)[1]
    (entry,) = yaml.safe_load(output)["mock"]["resources"]
    assert [container["name"] for container in entry["countFrom"]["podShape"]["containers"]] == [
        "proxy",
        "main",
    ]
    assert "of the container 'main'" in output
    assert not bed.api.get(PODS)["items"]

    for words in (["explain", "-A"], ["slots"]):
        text = words_of(topo(*words, boxed, kubeconfig=viewer)[1])
        assert "its overhead is not counted" in text and "injected sidecar would add is not counted" in text
        assert "the permission to create pods in default" in text


def test_a_file_as_people_write_it_passes_the_dry_run(bed, cli, tmp_path):
    file = tmp_path / "pod.yaml"
    file.write_text(
        "kind: Pod\n"
        "metadata: {name: loose, labels: {version: 1, canary: no}}\n"
        "spec:\n"
        "  automountServiceAccountToken: no\n"
        "  Containers: [{name: app, tty: yes, resources: {limits: {cpu: 2, memory: 1Gi}}}]\n"
        "  volumes: [{name: keys, secret: {secretName: 2026, defaultMode: 0400}}]\n"
    )
    status, output, _ = cli("slots", file, f"--kubeconfig={bed.admin_kubeconfig}")
    assert status == 0 and "not counted" not in output


def test_a_request_that_dra_serves_stays_served(fleet, report):
    fleet.add_node("gpu-1")
    served = "example.com/served"
    manifest = waiting("copy", {served: 1}, nodeName="gpu-1")
    assert outcomes(report("explain", "-A", manifest)) != {"gpu-1": "admitted"}
    mappings = [{"containerName": "app-0", "resourceName": served}]
    manifest["status"] = {"extendedResourceClaimStatus": {"requestMappings": mappings}}
    assert outcomes(report("explain", "-A", "--as-written", manifest)) == {"gpu-1": "admitted"}
    assert outcomes(report("explain", "-A", manifest)) == {"gpu-1": "admitted"}


def test_a_pod_that_a_webhook_gives_a_node_is_tried_only_there(fleet, injector, report):
    fleet.add_node("gpu-1")
    fleet.add_node("gpu-2")
    workload = stateful_set({}, labels={"inject": "true", "node": "gpu-2"})
    named = stateful_set({}, nodeName="gpu-2")
    expected = outcomes(report("explain", "-A", named))
    assert expected.get("gpu-1") != "admitted"
    until(lambda: outcomes(report("explain", "-A", workload)) == expected, 10)


def spec_with_every_field(spell=str):
    requirement = {spell("key"): "pool", spell("operator"): "In", spell("values"): ["1"]}
    terms = {spell("nodeSelectorTerms"): [{spell("matchExpressions"): [requirement]}]}
    spec = {
        "containers": [{"name": "app", spell("resources"): {spell("limits"): {"cpu": "2"}}}],
        "resources": {spell("requests"): {"cpu": "4", "memory": "1Gi"}},
        "resourceClaims": [{"name": "gpus", "resourceClaimName": "gpus"}],
        "priorityClassName": "system-node-critical",
        "nodeName": "gpu-1",
        "schedulerName": "other",
        "nodeSelector": {"Spot": "true", "spot": "no"},
        "affinity": {spell("nodeAffinity"): {spell("requiredDuringSchedulingIgnoredDuringExecution"): terms}},
        "tolerations": [{spell("operator"): "Exists"}],
    }
    return {spell(key): value for key, value in spec.items()}


@pytest.mark.parametrize("spell", [str, str.lower, str.upper])
def test_a_dry_run_that_adds_nothing_drops_nothing(bed, spell):
    (pod,) = read_workloads([{"kind": "Pod", "spec": spec_with_every_field(spell)}]).pods
    (created,) = as_created([pod], Client(bed.admin_kubeconfig, Clock()))
    assert replace(created, spec={}) == replace(pod.manifest, spec={})  # `spec` gets the default requests


def test_another_spec_leaves_every_other_field_of_a_pod_as_it_is():
    spec = spec_with_every_field() | {"preemptionPolicy": "Never"}
    spec["initContainers"] = [{"resources": {"requests": {"example.com/gpu": "1"}}}]
    manifest = replace(
        pod_manifest(spec, "Job", "train"),
        namespace="team",
        labels={"app": "train"},
        stays_on_node=True,
        replicas=3,
        served_by_dra=frozenset([("app", "example.com/gpu")]),
        skips_scheduler=True,
        added_containers=frozenset(["app"]),
        doubt="a doubt",
        notes=("A note.",),
    )
    not_set = [field.name for field in fields(PodManifest) if getattr(manifest, field.name) == field.default]
    assert not not_set, "give each new field a value here"
    assert with_spec(manifest, spec, None) == manifest


def test_slots_names_the_cluster_that_it_asks(bed, topo):
    context = yaml.safe_load(bed.admin_kubeconfig.read_text())["current-context"]
    workload = waiting("train", limits(2, 1))
    assert f"Dry runs go to the context '{context}'" in topo("slots", workload)[1]
    assert "Dry runs" not in topo("slots", "--as-written", workload)[1]
