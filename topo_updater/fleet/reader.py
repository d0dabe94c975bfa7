"""Reads the Nodes, their NodeResourceTopologies, and as much of the pods as a command can afford.

In this file, "the object" of a node is its NodeResourceTopology. Two threads list the Nodes and the objects.
Each node is handed to the caller as soon as both of its parts have come, so the caller works on the first
nodes while the API server still sends the others.

The pods show whether an object has fallen behind, and what each pod requests. But listing all pods of a large
cluster is costly. So the first of these ways that applies is taken:

1. The cluster has fewer than MAX_PODS_READ pods, or the user has asked for all. All pods are listed.
2. At most MAX_NODES_ASKED nodes are selected. The pods of each are listed by a request of its own.
3. The pods are not read, and a note says so.

In a cluster with too many pods, the pods of topo-updater are still listed, as a short table. The object of a
node whose daemon is not ready cannot be trusted. A user who may not list pods gets the third way.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from queue import SimpleQueue
from typing import Literal, NamedTuple, TypeVar

from topo_updater.cluster.client import AS_TABLE, ApiError, Client, Json
from topo_updater.cluster.objects import ApiNode, ApiPod
from topo_updater.dump.daemon_pod import DAEMON_LABEL
from topo_updater.findings import FindingError, Kind
from topo_updater.fleet.budgets import BUDGETS_PATH, DisruptionBudget, DisruptionBudgets
from topo_updater.fleet.node import FleetNode
from topo_updater.fleet.published_object import PublishedObject
from topo_updater.mock.hami.card_shares import card_shares
from topo_updater.nrt.schema import NRT_PATH, NRT_PLURAL
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.names import is_object_name
from topo_updater.parsing.text import quoted
from topo_updater.slots.annotation import SLOTS_ANNOTATION

MAX_PODS_READ = 2000
"""In a cluster with more pods, the sum of requests that each object gives serves in their place."""
MAX_NODES_ASKED = 25
"""For this many nodes, the pods are read node by node in a cluster of any size."""
_NODES = "/api/v1/nodes"
_PODS = "/api/v1/pods"
_DAEMON_PODS = {"labelSelector": DAEMON_LABEL, "includeObject": "None"}
_T = TypeVar("_T")
_PodsByNode = Mapping[str, list[ApiPod]]


class _PodSurvey(NamedTuple):
    """What the lists of pods across the whole cluster have shown."""

    pods_by_node: _PodsByNode | None
    """None where the pods were not read."""
    daemon_is_ready: Mapping[str, bool]
    """By node. It is read only where there are too many pods to read them all."""


_NO_SURVEY = _PodSurvey(pods_by_node=None, daemon_is_ready={})


@dataclass
class FleetReader:
    """Reads the nodes of a cluster for a command."""

    client: Client
    progress: Callable[[str], object]
    """It gets a line of text now and then."""
    pods: Literal["none", "affordable", "all"] = "affordable"
    """Which pods to read."""
    notes: list[str] = field(default_factory=list)
    """What was not read, and what that costs."""
    pods_by_node: _PodsByNode | None = None
    """The pods that were read, from the first node on. Those that have no node are under the empty name."""
    has_all_pods: bool = False
    """Whether those are the pods of the whole cluster, and not only of the selected nodes."""

    def read(
        self, selector: str = "", name: str = "", label_keys: Sequence[str] | None = ()
    ) -> Iterator[FleetNode]:
        """Yields the selected nodes as they arrive. Raises FindingError or BadInputError.

        Of a Node's labels, only those in `label_keys` are kept. With None, all are.
        """
        by_name = {"fieldSelector": f"metadata.name={name}"} if name else {}
        self.progress("Reading the cluster")
        with ThreadPoolExecutor() as threads:
            raw_objects = self._list(NRT_PATH, by_name)
            raw_nodes = self._list(_NODES, by_name | {"labelSelector": selector})
            objects = _read_ahead(threads, map(PublishedObject.of, raw_objects))
            nodes = _read_ahead(threads, (_fleet_node(raw_node, label_keys) for raw_node in raw_nodes))

            pods_by_node, daemon_is_ready = self._survey_pods(with_daemons=not name)
            self.has_all_pods = pods_by_node is not None
            first_nodes = list(islice(nodes, MAX_NODES_ASKED + 1))  # enough to tell whether there are few
            if pods_by_node is None and self.pods != "none" and len(first_nodes) <= MAX_NODES_ASKED:
                pods_by_node = self._list_pods_node_by_node([node.name for node in first_nodes], threads)
            self.pods_by_node = pods_by_node
            if pods_by_node is None:
                self.notes.append(
                    "The pods were not read, so an object that has fallen behind may not be marked. "
                    f"With -l for up to {MAX_NODES_ASKED} nodes they are, if you may list them."
                )

            for count, node in enumerate(_with_objects(chain(first_nodes, nodes), objects), 1):
                pods = None if pods_by_node is None else pods_by_node.get(node.name, ())
                if count % 100 == 0:
                    self.progress(f"Reading the cluster: {count} nodes")
                yield replace(node, pods=pods, daemon_is_ready=daemon_is_ready.get(node.name))

    def with_pods(self, nodes: Sequence[FleetNode]) -> list[FleetNode]:
        """The same few nodes. Those that lack their pods get them, if the user may list those."""
        with ThreadPoolExecutor() as threads:
            lacking = [node.name for node in nodes if node.pods is None]
            pods_by_node = self._list_pods_node_by_node(lacking, threads) or {}
        return [replace(node, pods=pods_by_node.get(node.name, node.pods)) for node in nodes]

    def raw_pods_on(self, node_name: str) -> list[Json]:
        """A node's Pod objects. Raises ApiError."""
        # With a version, the server answers from its cache. Without, it may scan every pod in etcd.
        query = {"fieldSelector": f"spec.nodeName={node_name}", "resourceVersion": "0"}
        return list(self.client.call("GET", _PODS, query).get("items") or ())

    def disruption_budgets(self) -> DisruptionBudgets | None:
        """The cluster's PodDisruptionBudgets. If the user may not list them, a note says so."""
        try:
            return DisruptionBudgets(map(DisruptionBudget.of, self.client.list_all(BUDGETS_PATH)))
        except ApiError:
            self.notes.append(
                "The PodDisruptionBudgets could not be listed, so a pod in the way may be a protected one, "
                "and no pods to move are named."
            )
            return None

    def namespace_labels(self, name: str) -> Mapping[str, str] | None:
        """The labels of a namespace, or None if it cannot be read."""
        if is_object_name(name):
            with suppress(ApiError):
                namespace = self.client.call("GET", f"/api/v1/namespaces/{name}")
                return namespace["metadata"].get("labels") or {}
        return None

    def _list(self, path: str, query: Mapping[str, str]) -> Iterator[Json]:
        try:
            yield from self.client.list_all(path, query)
        except ApiError as error:
            raise list_failure(error, path, query) from None

    def _survey_pods(self, *, with_daemons: bool) -> _PodSurvey:
        """Reads all pods of a small cluster. Of a large cluster, it reads which daemons are ready."""
        if self.pods == "none":
            return _NO_SURVEY
        if self.pods == "all":
            return _PodSurvey(pods_by_node=_group_by_node(self._list(_PODS, {})), daemon_is_ready={})
        with suppress(ApiError, FindingError):
            # A list with a limit says how many items it has left out, so this counts the pods cheaply.
            first_page = self.client.call("GET", _PODS, {"limit": "1"})
            if first_page["metadata"].get("remainingItemCount", 0) < MAX_PODS_READ:
                return _PodSurvey(pods_by_node=_group_by_node(self._list(_PODS, {})), daemon_is_ready={})
            if with_daemons:
                return _PodSurvey(pods_by_node=None, daemon_is_ready=self._read_daemon_readiness())
        return _NO_SURVEY

    def _read_daemon_readiness(self) -> dict[str, bool]:
        """For each node that has pods of topo-updater, whether any of them is ready."""
        is_ready: dict[str, bool] = {}
        for page in self.client.pages(_PODS, _DAEMON_PODS, AS_TABLE):
            columns = [column["name"] for column in page["columnDefinitions"]]
            for row in page.get("rows") or ():
                cells = dict(zip(columns, row["cells"], strict=True))
                ready_containers, _, all_containers = cells["Ready"].partition("/")  # such as "1/2"
                if not is_ready.get(cells["Node"]):
                    is_ready[cells["Node"]] = ready_containers == all_containers
        return is_ready

    def _list_pods_node_by_node(
        self, node_names: Sequence[str], threads: ThreadPoolExecutor
    ) -> _PodsByNode | None:
        """The pods of these nodes, or None if any of the requests fails."""

        def pods_on(node_name: str) -> list[ApiPod]:
            return _group_by_node(self.raw_pods_on(node_name)).get(node_name, [])

        with suppress(ApiError):
            return dict(zip(node_names, threads.map(pods_on, node_names), strict=True))
        return None


def _read_ahead(threads: ThreadPoolExecutor, items: Iterator[_T]) -> Iterator[_T]:
    """The same items, which another thread fetches from now on. So the caller works while the server does.

    If the fetching fails, the caller gets the error after the last item that has come.
    """
    queue: SimpleQueue[_T | None] = SimpleQueue()

    def fetch() -> None:
        try:
            for item in items:
                queue.put(item)
        finally:
            queue.put(None)  # marks the end

    fetching = threads.submit(fetch)

    def fetched_items() -> Iterator[_T]:
        while (item := queue.get()) is not None:
            yield item
        fetching.result()

    return fetched_items()


def _with_objects(nodes: Iterable[FleetNode], objects: Iterator[PublishedObject]) -> Iterator[FleetNode]:
    """Gives each node the object of the same name, and waits for no more objects than that takes.

    The API server sends both lists in the order of the names, so the next object usually matches.
    An object that comes before its node is kept for later. That a node has no object is known only once the
    list of objects has ended.
    """
    unclaimed: dict[str, PublishedObject] = {}
    for node in nodes:
        while node.name not in unclaimed and (arrived := next(objects, None)):
            unclaimed[arrived.name] = arrived
        yield replace(node, published=unclaimed.pop(node.name, None))
    for _ in objects:  # reading to the end raises the error, if their list has failed
        pass


def _fleet_node(raw_node: Json, label_keys: Sequence[str] | None) -> FleetNode:
    """Keeps only the labels and annotations that are needed, since there may be thousands of nodes."""
    node = ApiNode.of(raw_node)
    kept = node.labels if label_keys is None else label_keys
    slim_node = replace(
        node,
        labels={sys.intern(key): sys.intern(node.labels[key]) for key in kept if key in node.labels},
        annotations={key: node.annotations[key] for key in node.annotations.keys() & {SLOTS_ANNOTATION}},
    )
    return FleetNode(raw_node["metadata"]["name"], slim_node, card_shares(node.annotations, node.capacity))


def _group_by_node(raw_pods: Iterable[Json]) -> _PodsByNode:
    pods_by_node = defaultdict(list)
    for raw_pod in raw_pods:
        pods_by_node[raw_pod["spec"].get("nodeName") or ""].append(ApiPod.of(raw_pod))
    return pods_by_node


def list_failure(error: ApiError, path: str, query: Mapping[str, str]) -> Exception:
    """Turns a failed list into an error that names the cause and the fix."""
    resource = path.rpartition("/")[2]
    selector = query.get("labelSelector")
    if error.status == 400 and selector:
        return BadInputError(f"{quoted(selector)} is not a label selector; write it like pool=gpu")
    if error.status == 403:
        kind = Kind.API_FORBIDDEN
        message = f"you may not list the cluster's {resource}"
        fix = f"Ask for a ClusterRole with list on nodes, pods and {NRT_PLURAL}"
    elif error.status == 404:
        kind = Kind.CRD_MISSING
        message = "the cluster has no NodeResourceTopology objects"
        fix = "Install topo-updater or NFD's topology updater"
    else:
        kind = Kind.API_UNREACHABLE
        message = f"the API server did not list the {resource}: {error}"
        fix = "Check --kubeconfig and --context"
    return FindingError(kind, resource, message, fix)
