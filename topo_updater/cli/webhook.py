"""`topo-updater webhook`."""

import os
import re
import resource
import sys
from urllib.parse import urlsplit

from topo_updater.admission.alignment import Alignment
from topo_updater.cli.flags import Command, Options
from topo_updater.cluster.client import Client
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.gostyle import parse_bool
from topo_updater.parsing.text import quoted
from topo_updater.runtime import Clock, Manager, timings
from topo_updater.runtime.malloc import tune_malloc
from topo_updater.runtime.server import listen
from topo_updater.settings import Flag, OneOf, Settings, number_from

_DEFAULT_HTTPS_PORT = 9443
_OPEN_FILES = 4096
DEFAULT_SCHEDULERS = (
    "default-scheduler",
    "gke.io/default-scheduler",
    "gke.io/first-fit",
    "gke.io/high-throughput-scheduler",
    "gke.io/optimize-utilization-scheduler",
)
"""The default scheduler, and the providers' profiles of it. GKE writes such a name into a pod unasked."""


def _url(text: str) -> str:
    match = re.fullmatch(r"https://([a-z0-9.-]+|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?/?", text)
    if text and not (match and 0 < int(match[2] or 443) < 65536):
        raise BadInputError(f"{quoted(text)} is not a host and port; write it like https://127.0.0.1:9443")
    return text.removesuffix("/")


def _dns_label(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", text):
        raise BadInputError(f"{quoted(text)} is not a name of up to 63 lower-case letters, digits and dashes")
    return text


def _names(text: str) -> frozenset[str]:
    names = frozenset(name.strip() for name in text.split(",")) - {""}
    if not names:
        raise BadInputError("is empty; give names such as default-scheduler,my-scheduler")
    return names


COMMAND = Command(
    "webhook",
    "Make the default scheduler respect NUMA zones, for every pod.",
    ["topo-updater webhook --url=https://127.0.0.1:9443 --port=8080", "topo-updater webhook --uninstall"],
    ("kubeconfig", "port", "bind-address", "log-format"),
    (
        Flag("url", _url, "", "serve at this URL, and register both configurations for it"),
        Flag("https-port", number_from(1, 65535), None, "listen here: by default as in --url, or on 9443"),
        Flag("namespace", _dns_label, "topo-updater", "where its Secret, its Service and the daemons are"),
        Flag("name", _dns_label, "topo-updater-webhook", "of its Secret, its Service and its configurations"),
        Flag("schedulers", _names, ",".join(DEFAULT_SCHEDULERS), "act on the pods of these schedulers"),
        Flag("alignment", OneOf(*Alignment), "preferred", "what a pod gets on a node under best-effort"),
        Flag("audit", parse_bool, "false", "change nothing, and only report what would have been done"),
        Flag("uninstall", parse_bool, "false", "remove both configurations and all labels, and exit"),
        Flag("dry-run", parse_bool, "false", "with --uninstall, only say how many waiting pods would fail"),
    ),
)


def _allow_enough_open_files() -> None:
    """A container may start with a limit of 1,024, which is below the server's limits on connections."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))


def main(settings: Settings, options: Options) -> int:
    """Runs the webhook, and ends the process."""
    # The shell's completion loads every command, and must not wait for the HTTP server's library.
    from topo_updater.webhook.app import Webhook
    from topo_updater.webhook.state.scope import Scope
    from topo_updater.webhook.tls.configurations import Endpoint
    from topo_updater.webhook.uninstall import forecast, uninstall

    if settings.no_publish:
        raise BadInputError("--no-publish is for the daemon; give --audit for a webhook that changes nothing")
    if options.dry_run and not options.uninstall:
        raise BadInputError("--dry-run needs --uninstall")
    if options.uninstall:
        client = Client(settings.kubeconfig, Clock())
        print(forecast(client), flush=True)
        for line in () if options.dry_run else uninstall(client, options.name):
            print(line)
        return 0
    tune_malloc()
    _allow_enough_open_files()
    sys.setswitchinterval(timings.WEBHOOK_THREAD_TURN)
    endpoint = Endpoint(name=options.name, namespace=options.namespace, url=options.url)
    if options.url and not options.https_port:
        listener = listen(endpoint.host, urlsplit(options.url).port or 443, "--url, or give --https-port")
    else:
        port = options.https_port or _DEFAULT_HTTPS_PORT
        listener = listen(settings.bind_address, port, "--https-port or --bind-address")
    scope = Scope(
        own_namespace=options.namespace,
        schedulers=options.schedulers,
        alignment=Alignment(options.alignment),
        is_audit=options.audit,
    )
    Webhook(settings, Manager(Clock()), endpoint, scope, listener).run()
    os._exit(0)  # threads that wait on a watch must not delay or spoil the exit
