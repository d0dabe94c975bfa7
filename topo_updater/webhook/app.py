"""Wires the webhook together."""

import socket
from concurrent.futures import ThreadPoolExecutor

import structlog

from topo_updater import __version__
from topo_updater.cluster.client import Client
from topo_updater.runtime import Manager, Value, timings
from topo_updater.runtime.metrics import REGISTRY
from topo_updater.runtime.server import Server
from topo_updater.settings import Settings
from topo_updater.webhook.checks.reviews import Reviews
from topo_updater.webhook.metrics import Gauges
from topo_updater.webhook.server.admission import AdmissionServer
from topo_updater.webhook.state.informers import WebhookInformers
from topo_updater.webhook.state.scope import Scope
from topo_updater.webhook.steering.auditor import Auditor
from topo_updater.webhook.steering.demands import Demands
from topo_updater.webhook.steering.inbox import Inbox
from topo_updater.webhook.steering.labeller import Labeller
from topo_updater.webhook.steering.nominator import Nominator
from topo_updater.webhook.steering.notifier import Notifier
from topo_updater.webhook.steering.preemptors import PreemptorKeeper
from topo_updater.webhook.steering.reporter import WaitReporter
from topo_updater.webhook.steering.shelver import Shelver
from topo_updater.webhook.steering.waker import Waker
from topo_updater.webhook.tls.configurations import Endpoint
from topo_updater.webhook.tls.keeper import CertificateKeeper
from topo_updater.webhook.tls.paths import BelievedPaths
from topo_updater.webhook.tls.peers import SERVING_PROBE, watch_peers
from topo_updater.webhook.tls.registrar import Registrar

log = structlog.get_logger()
_MODEL_THREADS = 4
"""The threads share one core. There are several so that one hard pod holds up no other check."""


class Webhook:
    """One replica."""

    def __init__(
        self, settings: Settings, manager: Manager, endpoint: Endpoint, scope: Scope, listener: socket.socket
    ) -> None:
        self._settings = settings
        self._manager = manager
        self._endpoint = endpoint
        client = Client(settings.kubeconfig, manager.clock, retries=False)

        keeper = CertificateKeeper(client, endpoint)
        keeper.secret.start(manager)
        manager.add("keeper of the certificate", keeper, keeper.secret.changed)
        self._registrar = registrar = Registrar(client, endpoint, keeper.certificate)
        for informer in registrar.informers.values():
            informer.start(manager)
        manager.add("registrar", registrar, registrar.changed, keeper.certificate)
        watch_peers(manager, client, endpoint, registrar)
        believed = BelievedPaths(manager.clock, registrar.informers.values(), keeper.certificate)
        manager.add("keeper of the believed paths", believed, registrar.changed, keeper.certificate)

        self._informers = informers = WebhookInformers(client, scope, registrar.namespace_selector)
        informers.start(manager)
        demands = Demands(informers.index, manager.clock)
        inbox = Inbox()
        _add_steering(manager, informers, registrar, demands, inbox)

        reviews = Reviews(informers, demands, inbox, ThreadPoolExecutor(_MODEL_THREADS))
        self._server = AdmissionServer(
            listener, registrar.to_serve, believed.paths, reviews.readers, manager.clock
        )

    def run(self) -> None:
        """Runs until SIGTERM or SIGINT."""
        settings = self._settings
        manager = self._manager
        if settings.port:
            REGISTRY.register(
                Gauges(manager, self._informers.index, self._registrar.to_serve, self._why_not_ready)
            )
            probes = {"/healthz": self._why_not_alive, "/readyz": self._why_not_ready}
            probes[SERVING_PROBE] = self._why_not_serving
            server = Server(settings.bind_address, settings.port, probes)
            manager.add_reader(server, server.handle_request)
        self._server.start()
        log.info("started", version=__version__, host=self._endpoint.host)
        manager.start()
        manager.run(resync_period=0)
        log.info("stopping")
        self._server.is_draining = True
        if not self._endpoint.url:
            # The API server sends us requests until it sees that the Service has dropped this pod.
            manager.clock.sleep(timings.WEBHOOK_DRAIN)
        self._server.stop()

    def _why_not_alive(self) -> str | None:
        return self._manager.why_not_alive() or self._server.why_not_alive()

    def _why_not_serving(self) -> str | None:
        """The pod's readiness. Argo CD creates the configurations only once the pods are ready."""
        if self._registrar.is_registered.value is False:
            return self._informers.why_not_synced()
        return self._why_not_ready()

    def _why_not_ready(self) -> str | None:
        if problem := self._informers.why_not_synced():
            return problem
        if self._registrar.is_registered.value is False:
            return f"the cluster has no ValidatingWebhookConfiguration {self._endpoint.name}"
        if not self._registrar.is_trusted:
            return "the API server does not have the certificate yet"
        return None


def _add_steering(
    manager: Manager, informers: WebhookInformers, registrar: Registrar, demands: Demands, inbox: Inbox
) -> None:
    """In an audit, the labeller and the shelver only take back what an earlier run has left."""
    is_audit = informers.scope.is_audit
    may_label = Value[bool | None](False) if is_audit else registrar.is_registered
    changed = informers.index.changed
    changes = (changed, informers.changed, may_label, registrar.namespace_selector)
    labeller = Labeller(manager, informers, demands, may_label)
    manager.add("labeller", labeller, *changes, demands.changed, rest=timings.LABELLER_REST)
    manager.add("shelver", Shelver(manager, informers, may_label), *changes, rest=timings.SLOW_LOOP_REST)
    manager.add("notifier", Notifier(informers.client, inbox.notices), inbox.notices.changed)
    if is_audit:
        manager.add("auditor", Auditor(informers, inbox), inbox.audited.changed)
        return
    nominator = Nominator(manager, informers, demands, inbox)
    from_checks = (inbox.denied_pods.changed, inbox.questions.changed)
    manager.add("nominator", nominator, *changes, *from_checks, rest=timings.NOMINATOR_REST)
    manager.add("keeper of preemptors", PreemptorKeeper(informers), *changes, rest=timings.PREEMPTOR_REST)
    manager.add("waker", Waker(informers), *changes, rest=timings.SLOW_LOOP_REST)
    refusals = informers.refused_labels.current
    manager.add("reporter", WaitReporter(informers), changed, refusals, rest=timings.SLOW_LOOP_REST)
