"""Checks of the webhook. None of them reads its Secret."""

import base64
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urlsplit

from cryptography import x509

from topo_updater.admission.shape import Shape
from topo_updater.cluster import pods
from topo_updater.cluster.client import Json
from topo_updater.cluster.objects import ApiPod
from topo_updater.doctor.cluster.context import ClusterContext
from topo_updater.doctor.results import Fault, Note, SkippedError
from topo_updater.parsing.text import printable, some
from topo_updater.runtime import timings
from topo_updater.webhook.tls.configurations import PUBLIC_PATHS

_READ_THE_LOG = "The replicas write it, so their log says why"
_ADD_IT = "If it is a profile of kube-scheduler, add it to webhook.schedulers"
_DAY = 86400


def replicas(context: ClusterContext) -> Iterator[Fault]:
    """Whether all replicas are ready."""
    context.need_webhook()
    if not context.webhook_deployments:
        if all("url" in webhook["clientConfig"] for webhook in context.webhooks):
            raise SkippedError("the webhook runs outside the cluster")
        yield Fault(
            "the webhook has configurations, and no Deployment",
            "Set webhook.enabled, or run `topo-updater webhook --uninstall`",
        )
    for deployment in context.webhook_deployments:
        wanted = deployment["spec"].get("replicas", 1)
        ready = (deployment.get("status") or {}).get("readyReplicas", 0)
        if ready < max(1, wanted):
            yield Fault(
                f"{ready} of the webhook's {wanted} replicas are ready",
                f"`kubectl describe pods -n {deployment['metadata']['namespace']}` says why",
            )


def configurations(context: ClusterContext) -> Iterator[Fault]:
    """Whether the API server has each of our webhooks once, and goes on without them if they fail."""
    context.need_webhook()
    counts = Counter(webhook["name"] for webhook in context.webhooks)
    if missing := some(PUBLIC_PATHS.keys() - counts.keys()):
        yield Fault(
            f"no configuration has the webhook {missing}", "Run `helm upgrade`, or apply the manifests"
        )
    if repeated := some(name for name, count in counts.items() if count > 1):
        yield Fault(f"several configurations have the webhook {repeated}", "Uninstall all releases but one")
    for webhook in context.webhooks:
        if webhook.get("failurePolicy") != "Ignore":
            message = f"the webhook {webhook['name']} does not fail open, so its outage would stop pods"
            yield Fault(message, "Set its failurePolicy back to Ignore")


def certificate(context: ClusterContext) -> Iterator[Fault]:
    """Whether the API server has a certificate for the webhook's name that is being renewed."""
    context.need_webhook()
    names_by_fault: dict[str, list[str]] = {}
    for webhook in context.webhooks:
        if fault := _fault_of_bundle(webhook["clientConfig"], context.client.clock.wall()):
            names_by_fault.setdefault(fault, []).append(webhook["name"])
    for fault, names in names_by_fault.items():
        yield Fault(f"the caBundle of {some(names)} {fault}", _READ_THE_LOG)


def _fault_of_bundle(client_config: Json, now: float) -> str:
    """The current certificate comes first in the bundle."""
    if not client_config.get("caBundle"):
        return "is empty"
    service = client_config.get("service")
    host = (
        f"{service['name']}.{service['namespace']}.svc"
        if service
        else urlsplit(client_config["url"]).hostname
    )
    try:
        current = x509.load_pem_x509_certificate(base64.b64decode(client_config["caBundle"]))
    except ValueError:
        return "holds no certificate"
    hosts = []
    with suppress(x509.ExtensionNotFound):
        hosts = [
            str(name.value)
            for name in current.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        ]
    if host not in hosts:
        return f"is not for {printable(host)}"
    expires_at = current.not_valid_after_utc
    if now > expires_at.timestamp():
        return f"has expired on {expires_at:%Y-%m-%d}"
    if now > expires_at.timestamp() - timings.CERTIFICATE_RENEWAL + _DAY:
        return f"expires on {expires_at:%Y-%m-%d}, and should have been renewed"
    return ""


def reachable(context: ClusterContext) -> Iterator[Fault | Note]:
    """Whether the API server gets an answer from the webhook."""
    calls, answered, answer = context.probe
    if answered < calls:
        yield Fault(
            f"the webhook answered {answered} of the API server's {calls} calls, so pods are bound unchecked",
            "Open the replicas' port, 9443 by default, to the API server in firewalls and network policies",
        )
    if answer and answer.is_audit:
        yield Note("The webhook only audits. Set webhook.audit=false to let it act.")
    elif answer:
        yield Note(f"Under best-effort, a pod's alignment is {printable(answer.alignment, 20)} by default.")


def schedulers(context: ClusterContext) -> Iterator[Fault | Note]:
    """Which schedulers place pods that kubelet aligns, unchecked. That is a fault once one was refused."""
    answer = context.probe.answer
    if answer is None:
        raise SkippedError("the webhook did not say which schedulers it covers")
    others = [f"spec.schedulerName!={name}" for name in answer.schedulers]
    query = {"fieldSelector": ",".join(["status.phase!=Succeeded", *others])}
    passed_over = Counter[str]()
    refused = Counter[str]()
    for raw_pod in context.client.list_all("/api/v1/pods", query):
        pod = ApiPod.of(raw_pod)
        if Shape.of(pod.by_container).requests.total() and not pods.stays_on_node(raw_pod):
            passed_over[raw_pod["spec"]["schedulerName"]] += 1
            refused[raw_pod["spec"]["schedulerName"]] += bool(pod.passed_over)
    for name, count in passed_over.most_common():
        text = f"webhook passes over {count} of the pods, which use the scheduler {printable(name, 80)}"
        if refused[name]:
            yield Fault(f"the {text}. kubelet has refused {refused[name]} of them", _ADD_IT)
        else:
            yield Note(f"The {text}. {_ADD_IT}.")
