"""Sets up a preemption on real kubelets, and tells what became of each pod. It reads only the API."""

import select
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

from tests.testbed.api import PODS, Recorder
from tests.testbed.pods import limits, on_host_network, parked, pod, unbound
from tests.testbed.waiting import until

HOSTNAME = "kubernetes.io/hostname"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
REPLICA_SETS = "/apis/apps/v1/namespaces/default/replicasets"
_VALIDATING = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
_MEBIBYTES = count(64)


def add_priority_classes(bed):
    """A pod of the class `patient` has the top priority, and never preempts."""
    for name, value in {"low": 10, "middle": 20, "high": 30, "top": 40, "patient": 40}.items():
        policy = "Never" if name == "patient" else "PreemptLowerPriority"
        manifest = {"metadata": {"name": name}, "value": value, "preemptionPolicy": policy}
        bed.api.call("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", manifest)


def pods_of(namespace):
    return f"/api/v1/namespaces/{namespace}/pods"


def beside(app, kind="podAffinity"):
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": app}}}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def away_from(app):
    return beside(app, "podAntiAffinity")


class Stage:
    """For one test. Its pods have shapes of their own, so that no test inherits another's labels."""

    def __init__(self, bed):
        self.bed = bed
        self._api = bed.api
        self._memory = f"{next(_MEBIBYTES)}Mi"
        self._lingering = bed.folder / f"lingering-{self._memory}"
        self._recorder = Recorder(bed.api, "/api/v1/pods")

    def clear(self):
        self._recorder.close()
        self._lingering.unlink(missing_ok=True)
        for collection in (REPLICA_SETS, BUDGETS):
            self._api.delete(collection)
        self._api.delete(f"{PODS}?fieldSelector=spec.nodeName=")  # first, or they would take the room
        self._api.delete(pods_of("other"))
        self.bed.remove_pods()
        until(lambda: not self._api.get(pods_of("other"))["items"])

    def manifest(self, name, gpus, priority, node="worker-0", **spec):
        """A pod for the scheduler. Its label `app` is its name. With no `node`, any will do."""
        manifest = parked(unbound(pod(name, limits(1, gpus, self._memory))))
        manifest["metadata"] = {"name": name, "labels": {"app": name}}
        manifest["spec"] |= {"priorityClassName": priority, "nodeSelector": {HOSTNAME: node} if node else {}}
        manifest["spec"] |= spec
        return manifest

    def submit(self, name, gpus, priority, node="worker-0", namespace="default", **spec):
        return self._api.call("POST", pods_of(namespace), self.manifest(name, gpus, priority, node, **spec))

    def place(self, name, gpus, priority, node="worker-0", namespace="default", uid_digits=""):
        """Puts a pod on a node, past the scheduler. kubelet takes the lowest zone that has room.

        A tie between pods is easily broken by their UIDs. So that a test cannot pass by that luck, it can ask
        for a UID whose first and last groups both start with one of `uid_digits`.
        """
        path = f"{pods_of(namespace)}/{name}"
        manifest = parked(pod(name, limits(gpu=gpus)))
        manifest["metadata"] = {"name": name, "labels": {"app": name}}
        manifest["spec"] |= {"nodeName": "" if uid_digits else node, "priorityClassName": priority}
        if uid_digits:
            manifest["spec"]["schedulerName"] = "nobody"
            while not _starts_with(self._api.call("POST", pods_of(namespace), manifest), uid_digits):
                self._api.delete(path)
            self._api.call("POST", f"{path}/binding", {"metadata": {"name": name}, "target": {"name": node}})
        else:
            self._api.call("POST", pods_of(namespace), manifest)
        until(lambda: self.fate(name) == node, what=f"the admission of {name}")

    def place_terminating(self, name, gpus, priority):
        """Puts a pod on worker-0 that is terminating until the test ends."""
        self._lingering.touch()
        script = f"while [ -e /flags/{self._lingering.name} ]; do sleep 0.2; done"
        manifest = on_host_network(pod(name, limits(gpu=gpus), script=script))
        manifest["spec"] |= {
            "nodeName": "worker-0",
            "priorityClassName": priority,
            "terminationGracePeriodSeconds": 600,
            "volumes": [{"name": "flags", "hostPath": {"path": str(self.bed.folder)}}],
        }
        manifest["spec"]["containers"][0]["volumeMounts"] = [{"name": "flags", "mountPath": "/flags"}]
        self.bed.workers[0].load_busybox()
        self.bed.run_pod(manifest)
        self._api.delete(f"{PODS}/{name}")

    def protect(self, app):
        """Gives the pod a budget that allows no disruption."""
        spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": app}}}
        self._api.call("POST", BUDGETS, {"metadata": {"name": app}, "spec": spec})
        until(lambda: self._api.get(f"{BUDGETS}/{app}")["status"]["expectedPods"])

    def fate(self, app):
        """Of the app's newest pod: its node once kubelet has admitted it, or else the reason why not."""
        versions = [one for one in self._recorder.objects if _app(one) == app]
        newest = list({one["metadata"]["uid"]: one for one in versions}.values())[-1]
        status = newest["status"]
        if status["phase"] == "Failed":
            return status.get("reason", "Failed")
        if status.get("containerStatuses"):
            return newest["spec"]["nodeName"]
        return status["conditions"][0].get("reason")

    def evicted(self):
        """The app of each pod that the scheduler has marked as a victim so far, sorted."""
        victims = (one for one in self._recorder.objects if "PreemptionByScheduler" in str(one["status"]))
        return sorted({one["metadata"]["uid"]: _app(one) for one in victims}.values())

    def ever_labelled(self):
        """The apps that have been blocking pods at some time. The daemons' pods go by their names."""
        return {_app(one) for one in self._recorder.objects if _is_labelled(one)}

    def labelled(self):
        return {_app(one) for one in self._api.get("/api/v1/pods")["items"] if _is_labelled(one)}

    @contextmanager
    def being_created(self, manifest):
        """Meanwhile the pod has passed all mutating webhooks, and is not stored yet.

        A validating webhook holds it there, by taking the API server's connection and saying nothing.
        """
        listener = self.bed.launcher.call(lambda: socket.create_server(("127.0.0.1", 0)))
        entry = {
            "name": "slow.example.com",
            "clientConfig": {"url": f"https://127.0.0.1:{listener.getsockname()[1]}"},
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
            ],
            "objectSelector": {"matchLabels": manifest["metadata"]["labels"]},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Ignore",
        }

        def is_in_force():
            dry_run = thread.submit(self._api.call, "POST", f"{PODS}?dryRun=All", manifest)
            while not dry_run.done():
                if select.select([listener], [], [], 0.02)[0]:
                    listener.accept()[0].close()
                    return dry_run.result()
            return False

        self._api.call("POST", _VALIDATING, {"metadata": {"name": "slow"}, "webhooks": [entry]})
        try:
            with listener, ThreadPoolExecutor(1) as thread:
                listener.settimeout(60)
                until(is_in_force)
                creation = thread.submit(self._api.call, "POST", PODS, manifest)
                with listener.accept()[0]:
                    yield
                creation.result()
        finally:
            self._api.delete(f"{_VALIDATING}/slow")


def _starts_with(stored, digits):
    groups = stored["metadata"]["uid"].split("-")
    return groups[0][0] in digits and groups[-1][0] in digits


def _app(stored):
    return stored["metadata"].get("labels", {}).get("app", stored["metadata"]["name"])


def _is_labelled(stored):
    return any(key.startswith("blocks.topo-updater.io/") for key in stored["metadata"].get("labels", ()))
