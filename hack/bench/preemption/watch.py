"""Writes a scene's history, from the API server's watches and from kubelet's own record of devices."""

import json
from collections.abc import Iterator
from contextlib import suppress

from hack.bench.preemption.history import History, Pod, Pods, Size
from hack.bench.preemption.pools import Pool
from hack.bench.preemption.workloads import COLLECTIONS
from tests.testbed.api import Json, Recorder
from tests.testbed.pods import GPU

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Watch:
    def __init__(self, pool: Pool, namespace: str) -> None:
        self.history = History(pool.nodes)
        self.latest: Pods = {}
        """Each pod that there has been, as it was last seen."""
        self._pool = pool
        self._names: dict[str, str] = {}
        """By UID."""
        self._preemptor_uids: dict[str, str] = {}
        """By the victim's name."""
        paths = (COLLECTIONS["Pod"], COLLECTIONS["PodDisruptionBudget"], "/api/v1/namespaces/{}/events")
        self._recorders = [Recorder(pool.bed.api, path.format(namespace)) for path in paths]

    def close(self) -> None:
        for recorder in self._recorders:
            recorder.close()

    @property
    def pods(self) -> Pods:
        return {name: pod for name, pod in self.latest.items() if not pod.is_over}

    def catch_up(self) -> None:
        pods, budgets, events = self._recorders
        for time, kind, stored in _drain(pods):
            pod = _read_pod(stored, is_gone=kind == "DELETED")
            self._names[stored["metadata"]["uid"]] = pod.name
            if pod != self.latest.get(pod.name):
                self.latest[pod.name] = pod
                self.history.changes.append((time, pod))
        for time, _, stored in _drain(budgets):
            allowed = stored["status"]["disruptionsAllowed"]
            self.history.allowances.append((time, stored["metadata"]["name"], allowed))
        for _, _, stored in _drain(events):
            if stored["reason"] == "Preempted":
                self._preemptor_uids.setdefault(stored["involvedObject"]["name"], stored["related"]["uid"])
        for victim, uid in self._preemptor_uids.items():
            if uid in self._names:
                self.history.preemptors[victim] = self._names[uid]
        zones = self.history.zones
        for node in {pod.node for pod in self.pods.values() if pod.size.gpus and pod.name not in zones} - {
            ""
        }:
            self._read_zones(node)

    def _read_zones(self, node: str) -> None:
        with suppress(FileNotFoundError):
            checkpoint = json.loads(self._pool.workers[node].device_checkpoint.read_text())
            for entry in checkpoint["Data"]["PodDeviceEntries"] or ():
                if entry["PodUID"] in self._names:
                    [zone] = entry["DeviceIDs"]
                    self.history.zones[self._names[entry["PodUID"]]] = int(zone)


def _drain(recorder: Recorder) -> Iterator[tuple[float, str, Json]]:
    while recorder.events:
        yield recorder.events.pop(0)


def _read_pod(stored: Json, is_gone: bool) -> Pod:
    metadata, spec, status = stored["metadata"], stored["spec"], stored["status"]
    requests = spec["containers"][0]["resources"]["requests"]
    reasons = {condition["type"]: condition.get("reason", "") for condition in status.get("conditions", ())}
    affinity = spec.get("affinity", {})
    node_terms = affinity.get("nodeAffinity", {}).get(_REQUIRED, {}).get("nodeSelectorTerms")
    # kubelet gives a pod that has failed a reason only if it has refused it.
    refusal = status.get("reason", "") if status["phase"] == "Failed" else ""
    return Pod(
        name=metadata["name"],
        app=metadata["labels"]["app"],
        priority=spec["priority"],
        size=Size(int(requests.get("cpu", 0)), int(requests.get(GPU, 0))),
        may_preempt=spec["preemptionPolicy"] != "Never",
        budget=metadata["labels"].get("budget", ""),
        only_on=node_terms[0]["matchExpressions"][0]["values"][0] if node_terms else "",
        beside=_named_app(affinity.get("podAffinity", {})),
        away_from=_named_app(affinity.get("podAntiAffinity", {})),
        node=spec.get("nodeName", ""),
        nominated=status.get("nominatedNodeName", ""),
        why_waiting=reasons.get("PodScheduled", ""),
        is_labelled=any(key.startswith("blocks.topo-updater.io/") for key in metadata["labels"]),
        is_admitted=bool(status.get("containerStatuses")) and not refusal,
        refusal=refusal,
        is_victim=reasons.get("DisruptionTarget") == "PreemptionByScheduler",
        is_terminating="deletionTimestamp" in metadata,
        is_over=is_gone or status["phase"] in ("Succeeded", "Failed"),
    )


def _named_app(affinity: Json) -> str:
    """The webhook's term has expressions, and so is passed over."""
    selectors = (term["labelSelector"] for term in affinity.get(_REQUIRED, ()))
    return next((selector["matchLabels"]["app"] for selector in selectors if "matchLabels" in selector), "")
