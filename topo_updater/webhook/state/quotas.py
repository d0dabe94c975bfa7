"""The ResourceQuotas that would count our term, which names other namespaces than the pod's."""

from typing import NamedTuple

from topo_updater.cluster.client import Client, Json
from topo_updater.cluster.informer import Informer, Selection
from topo_updater.runtime import Value

_SCOPE = "CrossNamespacePodAffinity"


class _Quota(NamedTuple):
    namespace: str
    counts_term: bool

    @classmethod
    def of(cls, quota: Json) -> "_Quota":
        spec = quota.get("spec") or {}
        expressions = (spec.get("scopeSelector") or {}).get("matchExpressions") or ()
        scopes = [*(spec.get("scopes") or ()), *(expression["scopeName"] for expression in expressions)]
        return cls(quota["metadata"]["namespace"], _SCOPE in scopes)


class Quotas:
    """Such a quota could refuse a pod because of us, so the pods of its namespace get no term.

    An API server can also be set to refuse the term in every namespace that has no such quota, which we
    cannot read. The replicas have such a term too, so there they start only if our own namespace has a quota.
    In that case no pod at all gets the term.
    """

    def __init__(self, client: Client, own_namespace: str) -> None:
        self.informer = Informer(client, Selection("/api/v1/resourcequotas"), _Quota.of)
        self._own_namespace = own_namespace
        self._by_namespace = Value.derived(self.informer.changed, self._find_counting)

    def allow_term(self, namespace: str) -> bool:
        """Whether the namespace's pods may get the term. None may until the quotas have been read."""
        return self._by_namespace.value is not None and not self.against_term(namespace)

    def against_term(self, namespace: str) -> str:
        """The `namespace/name` of the quota for which these pods get no term, or an empty string."""
        by_namespace = self._by_namespace.value or {}
        return by_namespace.get(namespace) or by_namespace.get(self._own_namespace, "")

    def _find_counting(self) -> dict[str, str] | None:
        quotas = self.informer.cache.items
        if quotas is None:
            return None
        return {quota.namespace: key for key, quota in quotas.items() if quota.counts_term}
