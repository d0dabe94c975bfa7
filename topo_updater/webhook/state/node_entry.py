"""All that the index keeps under one node's name, and what a reader may conclude from it.

Each event is stamped with its time as it comes. So a reading is a function of the entry and the clock, and
changes nothing.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from topo_updater.cluster.objects import ApiNode
from topo_updater.fleet.belief import Standing, belief_in
from topo_updater.fleet.lag import Change, Stage
from topo_updater.fleet.published_object import PublishedObject
from topo_updater.runtime import timings
from topo_updater.webhook.state.answers import Answers
from topo_updater.webhook.state.node_state import NodeState
from topo_updater.webhook.state.node_totals import NodeTotals
from topo_updater.webhook.state.pod import WatchedPod

FindPod = Callable[[str], WatchedPod | None]
"""Looks a pod up by its short UID, in the whole cluster."""
_STALE_AFTER = {
    Stage.ADMISSION: timings.KUBELET_DECISION_WAIT,
    Stage.PUBLICATION: timings.OBJECT_LAG,
    Stage.RELEASE: timings.OBJECT_LAG,
}
_UNKNOWN_REASONS = {Standing.MISSING: "no-object", Standing.STALE: "stale"}
_NO_TIMES: Mapping[str, float] = {}
_NO_LAG: Mapping[Change, float] = {}


class Reading(NamedTuple):
    """What is known of one node at one moment."""

    standing: Standing = Standing.MISSING
    totals: NodeTotals | None = None
    """The totals are None if the cluster has no such Node."""
    changes: tuple[Change, ...] = ()
    """What the node's object does not show yet."""
    awaits_daemon: bool = False
    """Whether the object has gone stale only lately, as when its daemon is replaced or kubelet restarts."""
    preempted_at: float = -math.inf
    """When the scheduler last marked a victim here."""
    victim_seen_at: float = -math.inf
    """When a victim here last changed, which includes its end."""
    caught_up_at: float = -math.inf
    """When the object last ceased to be behind."""
    relabelled_at: Mapping[str, float] = _NO_TIMES
    """By digest, when a shape's label was last added or removed here, if that was a moment ago."""
    arriving: Sequence[WatchedPod] | None = None
    """The pods that may take from the zones although the object does not show them. None if that is unknown.

    They are known for as long as kubelet reports, even if the daemon has been away for a while.
    """
    former_nominees: Sequence[WatchedPod] = ()
    """The waiting pods that have just moved on from here, after victims were evicted.

    Two equal preemptors keep each other out, since the scheduler counts either as present when it tries the
    other. If we have put off the victims of one, both may look for another node.
    """

    @property
    def state(self) -> NodeState | None:
        """The node's state, or None if its object cannot be believed."""
        is_believed = self.standing in (Standing.CURRENT, Standing.BEHIND)
        return self.totals if is_believed and isinstance(self.totals, NodeState) else None

    @property
    def expected_state(self) -> NodeState | None:
        """The node's state, or its last one while we wait for its daemon."""
        return self.totals if self.awaits_daemon and isinstance(self.totals, NodeState) else self.state

    @property
    def unknown(self) -> str:
        """Why there is no state, as the label of a metric. It is an empty string if there is one."""
        return "" if self.state else _UNKNOWN_REASONS.get(self.standing, "unusable-object")


@dataclass(slots=True)
class NodeEntry:
    """One node. Its parts come from three watches, in any order. The index's lock guards every field.

    A mapping is replaced and never changed, since readers keep it after they have left the lock.
    """

    name: str
    node: ApiNode | None = None
    published: PublishedObject | None = None
    pods: Mapping[str, WatchedPod] = field(default_factory=dict)
    """The unfinished pods, by their short UIDs."""
    finished: dict[str, WatchedPod] = field(default_factory=dict)
    """The other pods, by `namespace/name`. There may be thousands, so readers get a copy of this one."""
    claimants: Sequence[WatchedPod] = ()
    has_own_hostname: bool = True
    released_uids: frozenset[str] = frozenset()
    """Pods that the object has shown earlier, and shows no longer."""
    recorded_at: float = 0
    """When we first saw the object's record of the pods in flight."""
    first_recorded_at: dict[str, float] = field(default_factory=dict)
    """The same for each of its pods, by short UID. A record carries over the earlier one's pods."""
    preempted_at: float = -math.inf
    victim_seen_at: float = -math.inf
    """When a victim last changed, which includes its end."""
    left_at: Mapping[str, float] = field(default_factory=lambda: _NO_TIMES)
    """By short UID, when each former nominee has moved on."""
    left_before_a_victim_at: Mapping[str, float] = field(default_factory=lambda: _NO_TIMES)
    """The same for the nominees that had no victim then. One of theirs may still be marked."""
    relabelled_at: Mapping[str, float] = field(default_factory=lambda: _NO_TIMES)
    answers: Answers = field(default_factory=Answers)

    # `conclude` derives these from the fields above.
    standing: Standing = Standing.MISSING
    totals: NodeTotals | None = None
    stale_since: float = 0
    last_stale_at: float = -math.inf
    """Both times are for an object that is stale for another cause than its lag."""
    unshown_since: Mapping[Change, float] = field(default_factory=lambda: _NO_LAG)
    caught_up_at: float = -math.inf

    @property
    def is_empty(self) -> bool:
        """Whether nothing in the cluster has this name any more."""
        return not (self.node or self.published or self.pods or self.finished or self.claimants)

    def set_node(self, node: ApiNode | None) -> None:
        """Takes the Node, or None after its deletion."""
        self.node = node
        self.answers = Answers()

    def set_object(self, published: PublishedObject | None, now: float) -> None:
        """Takes the node's object, or None after its deletion."""
        before = self.published
        self.published = published
        if not (before and published):
            self.answers = Answers()
            # A record that we find at our start is most likely an old one.
            self._note_record(now - timings.BINDING_STORED_WAIT / 2)
            return
        if before.topology != published.topology:
            self.answers = Answers()
        if before.in_flight != published.in_flight:
            self._note_record(now)
        ever_shown = self.released_uids.union(before.holdings)
        still_expected = {*self.pods, *published.in_flight.short_uids}
        self.released_uids = (ever_shown & still_expected).difference(published.holdings)

    def change_pod(self, before: WatchedPod | None, after: WatchedPod | None, now: float) -> None:
        """Takes two versions of a pod. Either is None if the pod was not bound to this node then."""
        pods = dict(self.pods)
        if before and before.finished:
            del self.finished[before.key]
        elif before and pods.get(before.short_uid) is before:
            del pods[before.short_uid]
        if after and after.finished:
            self.finished[after.key] = after
        elif after:
            pods[after.short_uid] = after
        self.pods = pods

        if self._as_holder(before) != self._as_holder(after):
            self.answers = Answers()
        if before and before.is_preempted:
            self.victim_seen_at = now
        if before and after and not after.finished:
            self._note_relabelling(before.blocks.keys() ^ after.blocks.keys(), now)
            if after.is_preempted and not before.is_preempted:
                self.preempted_at = now
                if just_left := _since(now - timings.EVICTION_TRY_LINGERS, self.left_before_a_victim_at):
                    self.left_at = {**self.left_at, **just_left}

    def change_claimant(self, before: WatchedPod | None, after: WatchedPod | None) -> None:
        """Takes two versions of a waiting pod. Either is None if the pod did not claim this node then."""
        claimants = list(self.claimants)
        place = next((at for at, pod in enumerate(claimants) if pod is before), len(claimants))
        claimants[place : place + 1] = [after] if after else []
        self.claimants = sorted(claimants, key=lambda pod: -pod.priority)

    def note_left_by(self, nominee: WatchedPod, now: float) -> None:
        """Says that a pod which still waits no longer claims this node."""
        has_victims = any(pod.is_preempted for pod in self.pods.values())
        if has_victims or now - self.victim_seen_at < timings.MADE_ROOM_KEPT:
            self.left_at = _since(now - timings.MADE_ROOM_KEPT, self.left_at) | {nominee.short_uid: now}
        else:
            just_left = _since(now - timings.EVICTION_TRY_LINGERS, self.left_before_a_victim_at)
            self.left_before_a_victim_at = just_left | {nominee.short_uid: now}

    def conclude(self, now: float) -> None:
        """Judges the object anew. It must follow each change."""
        if self.node is None:
            self.standing, self.totals, self.unshown_since = Standing.MISSING, None, _NO_LAG
            return
        published = self.published
        belief = belief_in(
            published,
            self.node,
            self.pods.values(),
            finished_keys=self.finished,
            released_uids=self.released_uids,
        )
        if self.standing is Standing.STALE:
            self.last_stale_at = now
        self.standing = belief.standing
        if belief.standing is Standing.STALE:
            self._note_staleness(now)
        since = {change: self.unshown_since.get(change, now) for change in belief.changes}
        if self.unshown_since and not since:
            self.caught_up_at = now
        self.unshown_since = since or _NO_LAG

        parts = (self.name, self.node, self.pods, self.claimants, self.has_own_hostname)
        may_be_modelled = belief.standing in (Standing.CURRENT, Standing.BEHIND, Standing.STALE)
        if may_be_modelled and published and published.kind and published.has_holdings:
            self.totals = NodeState(*parts, published, published.kind, self.answers)
        else:
            self.totals = NodeTotals(*parts)

    def read(self, now: float, find_pod: FindPod) -> Reading:
        """The node at this time. An object that has been behind for too long is stale."""
        standing = self.standing
        ages = {change: now - since for change, since in self.unshown_since.items()}
        overdue_stages = {change.stage for change, age in ages.items() if age > _STALE_AFTER[change.stage]}
        changes: tuple[Change, ...] = ()
        arriving = None
        if standing in (Standing.CURRENT, Standing.BEHIND):
            changes = (*self._allowed_but_unbound(now, find_pod), *ages)
            if Stage.ADMISSION not in overdue_stages:
                arriving = self._arriving(changes, find_pod) if changes else ()
        if overdue_stages:
            standing, changes = Standing.STALE, ()
        stale_for = (
            now - self.stale_since if self.standing is Standing.STALE else max(ages.values(), default=0)
        )
        is_modelled = isinstance(self.totals, NodeState)
        awaits_daemon = standing is Standing.STALE and is_modelled and stale_for < timings.DAEMON_WAIT
        return Reading(
            standing=standing,
            totals=self.totals,
            changes=changes,
            awaits_daemon=awaits_daemon,
            preempted_at=self.preempted_at,
            victim_seen_at=self.victim_seen_at,
            caught_up_at=self.caught_up_at,
            relabelled_at=self.relabelled_at,
            arriving=arriving,
            former_nominees=self._former_nominees(now, find_pod) if self.left_at else (),
        )

    def _arriving(self, changes: Sequence[Change], find_pod: FindPod) -> list[WatchedPod] | None:
        assert self.published
        uids = [change.short_uid for change in changes if change.stage is not Stage.RELEASE]
        # Nobody waits for the object to show a terminating pod, but kubelet may have admitted it.
        shown = self.released_uids.union(self.published.holdings)
        uids += [uid for uid, pod in self.pods.items() if pod.terminating and uid not in shown]
        pods = [pod for uid in dict.fromkeys(uids) if (pod := find_pod(uid))]
        return pods if len(pods) == len(set(uids)) else None

    def _former_nominees(self, now: float, find_pod: FindPod) -> list[WatchedPod]:
        pods = map(find_pod, _since(now - timings.MADE_ROOM_KEPT, self.left_at))
        return [pod for pod in pods if pod and pod.waiting and pod.claimed_node != self.name]

    def _allowed_but_unbound(self, now: float, find_pod: FindPod) -> Iterator[Change]:
        assert self.published
        if now - self.recorded_at > timings.BINDING_STORED_WAIT:
            return
        record = self.published.in_flight
        for uid in record.short_uids:
            if uid in self.published.holdings or uid in self.released_uids:
                continue
            pod = find_pod(uid)
            if pod is None:  # our watch may have yet to bring it
                is_on_its_way = now - self.first_recorded_at[uid] <= timings.BINDING_STORED_WAIT
            else:
                is_on_its_way = not (pod.node_name or pod.terminating or pod.finished)
            if is_on_its_way:
                yield Change(uid, Stage.BINDING, record.digest)

    def _as_holder(self, pod: WatchedPod | None) -> object:
        """What the search for blocking pods sees of a pod, apart from our labels. Most pods hold nothing."""
        if not (pod and self.published and pod.short_uid in self.published.holdings):
            return None
        return pod.uid, pod.finished, pod.is_preempted, pod.stays_on_node, pod.start_time

    def _note_record(self, seen_at: float) -> None:
        uids = self.published.in_flight.short_uids if self.published else ()
        self.recorded_at = seen_at
        self.first_recorded_at = {uid: self.first_recorded_at.get(uid, seen_at) for uid in uids}

    def _note_staleness(self, now: float) -> None:
        """A daemon that crashes again soon after its start does not begin the wait for it anew."""
        if now - self.last_stale_at > timings.DAEMON_RECOVERED:
            self.stale_since = min(self.unshown_since.values(), default=now)

    def _note_relabelling(self, digests: set[str], now: float) -> None:
        if digests:
            recent = _since(now - timings.LABELS_TRUSTED, self.relabelled_at)
            self.relabelled_at = recent | dict.fromkeys(digests, now)


def _since(start: float, times: Mapping[str, float]) -> dict[str, float]:
    return {key: at for key, at in times.items() if at > start}
