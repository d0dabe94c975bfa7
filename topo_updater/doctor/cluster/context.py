"""What the cluster's checks share."""

from functools import cached_property

from topo_updater.cluster.client import Client, Json
from topo_updater.doctor.cluster.probe import ProbeResult, probe_webhook
from topo_updater.doctor.results import SkippedError
from topo_updater.webhook.tls.configurations import (
    MUTATING,
    PUBLIC_PATHS,
    TERM_WEBHOOK,
    VALIDATING,
    collection_path,
)


class ClusterContext:
    """Each part is read once, when a check first asks for it. That may raise ApiError."""

    def __init__(self, client: Client, namespace: str) -> None:
        self.client = client
        self._namespace = namespace

    def workloads(self, resource: str, label_selector: str) -> list[Json]:
        """The `daemonsets` or `deployments` that have a label."""
        scope = f"/namespaces/{self._namespace}" if self._namespace else ""
        return list(
            self.client.list_all(f"/apis/apps/v1{scope}/{resource}", {"labelSelector": label_selector})
        )

    @cached_property
    def webhook_deployments(self) -> list[Json]:
        """There is none for a webhook that runs outside the cluster."""
        return self.workloads("deployments", "app.kubernetes.io/name=topo-updater-webhook")

    @cached_property
    def webhooks(self) -> list[Json]:
        """Our entries in the cluster's webhook configurations, whatever those are called."""
        return [
            webhook
            for resource in (MUTATING, VALIDATING)
            for configuration in self.client.list_all(collection_path(resource))
            for webhook in configuration.get("webhooks") or ()
            if webhook["name"] in PUBLIC_PATHS
        ]

    def need_webhook(self) -> None:
        """Skips the check unless the webhook has a configuration or a Deployment."""
        if not (self.webhooks or self.webhook_deployments):
            raise SkippedError("the webhook is not installed")

    @cached_property
    def probe(self) -> ProbeResult:
        """What came of a dry run that only the webhook answers. Raises SkippedError."""
        self.need_webhook()
        for webhook in self.webhooks:
            if webhook["name"] == TERM_WEBHOOK:
                return probe_webhook(self.client, webhook)
        raise SkippedError("the mutating configuration is missing")
