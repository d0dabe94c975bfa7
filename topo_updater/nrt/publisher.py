"""The publisher: it keeps the API server's NodeResourceTopology equal to the desired one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import structlog

from topo_updater.cluster.client import ApiError
from topo_updater.cluster.informer import Cache
from topo_updater.nrt import metrics
from topo_updater.nrt.informers import Expectations, NodeInformers
from topo_updater.nrt.problems import explain_call, rival_finding
from topo_updater.nrt.schema import NRT_PLURAL, Nrt, content_of
from topo_updater.nrt.stored import ApiNrt
from topo_updater.nrt.writer import NrtWriter
from topo_updater.parsing.text import whole_number
from topo_updater.runtime import Manager, RateLimiter, RetryError, Schedule, Value, Wakeup, soonest, timings

log = structlog.get_logger()


@dataclass(frozen=True)
class PublishStatus:
    """How far the publisher has got."""

    published: Nrt | None = None
    """The last desired object that the API server was known to have."""
    failure: str = ""
    pending_since: float = math.inf
    """Since when a write has been needed."""


@dataclass(frozen=True)
class _Write:
    """Our last write of the object."""

    content: Mapping[str, Any]
    owner_uid: str | None
    version: str
    at: float

    def is_in(self, cache: Cache[ApiNrt]) -> bool:
        """Whether the informer has caught up with this write. Until then, its cache is out of date."""
        if cache.listed_at > self.at:
            return True
        seen = whole_number(cache.version)
        written = whole_number(self.version)
        return seen is not None and written is not None and seen >= written


class _Drift(NamedTuple):
    """Why the API server's object is not the desired one. Both reasons may hold at once."""

    changed: bool
    """The desired content or owner is not what we last wrote."""
    edited: bool
    """The cache has caught up with our last write, and lacks the object or shows one that is not desired.

    Without `changed`, this means that somebody else has edited or deleted it.
    """


class Publisher:
    """The reconciler that writes the object. It has three reasons to write.

    A change: the desired object is new. It is written at once, within a rate limit that merges a burst of
    pods into a few writes.

    A repair: somebody else has edited or deleted the object. Repairs have a much lower rate limit, so that we
    do not fight a rival exporter at full speed. While a rival is known, a repair that waits does not fail
    /readyz.

    A follow-up: the scheduler's cache catches up with a change without an event, so a pod that waits is not
    tried again. A few writes after each change, which alter only an annotation, give it that event. Only the
    policy single-numa-node gets them, and one that fails is not repeated.
    """

    def __init__(
        self, manager: Manager, informers: NodeInformers, desired: Value[Nrt | None], follow_up: bool
    ) -> None:
        clock = manager.clock
        self._clock = clock
        self._findings = manager.findings
        self._informers = informers
        self._desired = desired
        self._writer = NrtWriter(informers.client)
        self._limiter = RateLimiter(clock, timings.PUBLISH_RATE)
        self._repair_limiter = RateLimiter(clock, timings.REPAIR_RATE)
        self._follow_ups = Schedule(clock, timings.FOLLOW_UP_WRITES if follow_up else ())
        self._rival_expiry = Schedule(clock, [timings.RIVAL_MEMORY])
        self._expectations = Expectations(informers, informers.nrt)
        self._resync = Wakeup(manager.resync)
        self._last_write: _Write | None = None
        self._must_write = False
        """Set while we cannot know what the API server has."""
        self._desired_at = Value.derived(desired, clock.now)
        self.status = Value(PublishStatus())

    def why_not_current(self) -> str | None:
        """The publisher's part of /readyz. Any thread may call it."""
        status = self.status.value
        if self._informers.node.cache.items == {}:
            return "the cluster has no such Node"
        if status.failure:
            return status.failure
        if status.published is None:
            return "the object has not been written yet"
        pending_since = status.pending_since
        if self._desired.value != status.published:  # we may be blocked in an earlier write
            pending_since = min(pending_since, self._desired_at.value)
        is_overdue = self._clock.now() - pending_since > timings.PUBLISH_OVERDUE
        return "a write is overdue" if is_overdue else None

    def reconcile(self) -> float | None:
        """Writes the object if there is a reason to."""
        nrt = self._desired.value
        node_cache = self._informers.node.cache
        cache = self._informers.nrt.cache
        if nrt is None:
            return None
        if node_cache.items == {}:  # an object whose owner is gone would be collected at once
            return None
        is_hidden = cache.forbidden and cache.items is None
        if self._resync.take() and is_hidden:
            self._must_write = True  # where the role hides the object from us, only a write can repair it
        self._forget_quiet_rival()
        owner_uid = node_cache.only.uid if node_cache.only else None
        drift = self._observe(content_of(nrt), owner_uid, cache)
        self._write_if_needed(nrt, owner_uid, drift)
        self.status.set(PublishStatus(published=nrt))
        return soonest(self._follow_ups.next_in(), self._rival_expiry.next_in(), self._expect_write(cache))

    def _forget_quiet_rival(self) -> None:
        if self._rival_expiry.next_in() == 0:
            self._rival_expiry.drop_due()
            self._findings.report("rival")

    def _expect_write(self, cache: Cache[ApiNrt]) -> float | None:
        """Checks that the watch brings our last write. Returns the seconds after which to check again."""
        if self._last_write and not self._last_write.is_in(cache):
            return self._expectations.check([self._last_write.version])
        return self._expectations.check([])

    def _observe(self, content: Mapping[str, Any], owner_uid: str | None, cache: Cache[ApiNrt]) -> _Drift:
        """Compares the desired object with our last write, and with the cache if that is up to date."""
        last = self._last_write
        changed = last is None or last.content != content or last.owner_uid != owner_uid
        is_cache_current = cache.items is not None and (last is None or last.is_in(cache))
        if not is_cache_current:
            return _Drift(changed=changed, edited=False)
        stored = cache.only
        if stored and self._is_as_desired(stored, content, owner_uid):
            if changed:  # it is right without a write, as after our own restart, so it counts as ours
                self._last_write = _Write(
                    content=content, owner_uid=owner_uid, version=cache.version, at=cache.listed_at
                )
            return _Drift(changed=False, edited=False)
        if last is None:
            return _Drift(changed=True, edited=False)
        if stored and stored.content != last.content and stored.other_writers:
            self._rival_expiry.start()
            self._findings.report("rival", [rival_finding(stored)])
        return _Drift(changed=changed, edited=True)

    def _is_as_desired(self, stored: ApiNrt, content: Mapping[str, Any], owner_uid: str | None) -> bool:
        if stored.content != content:
            return False
        can_set_owner = bool(owner_uid) and not self._writer.owner_refusal
        return not can_set_owner or stored.owner_uids == (owner_uid,)

    def _write_if_needed(self, nrt: Nrt, owner_uid: str | None, drift: _Drift) -> None:
        is_urgent = drift.changed or self._must_write
        has_rival = self._rival_expiry.next_in() is not None
        if is_urgent or (drift.edited and not has_rival):
            pending_since = min(self.status.value.pending_since, self._clock.now())
            self.status.set(replace(self.status.value, pending_since=pending_since))
        if is_urgent or self._follow_ups.next_in() == 0:
            self._write(nrt, owner_uid, drift)
        elif drift.edited:
            self._repair_limiter.acquire(or_requeue_after=self._follow_ups.next_in())
            self._write(nrt, owner_uid, drift)

    def _write(self, nrt: Nrt, owner_uid: str | None, drift: _Drift) -> None:
        self._limiter.acquire()
        self._follow_ups.drop_due()
        began = self._clock.now()
        is_follow_up = not (drift.changed or drift.edited or self._must_write)
        follow_up_stamp = self._clock.timestamp() if is_follow_up else None
        try:
            version = self._writer.write(nrt, owner_uid, follow_up_stamp)
        except ApiError as error:
            metrics.WRITE_ERRORS.inc()
            if is_follow_up:
                return
            finding = explain_call(error, "write", NRT_PLURAL)
            self._must_write = True  # the write may have landed all the same
            self.status.set(replace(self.status.value, failure=finding.message))
            raise RetryError(timings.PUBLISH_BACKOFF, finding, error.retry_after) from None
        metrics.WRITE_SECONDS.observe(self._clock.now() - began)
        self._report_owner_refusal()
        if drift.changed and self._last_write and "SingleNUMANode" in nrt["topologyPolicies"][0]:
            self._follow_ups.start()
        if drift.changed:
            log.info("published", resource_version=version)
        elif drift.edited:
            log.info("repaired", resource_version=version)
        if self.status.value.failure:
            self._informers.note_recovery()
        self._last_write = _Write(
            content=content_of(nrt), owner_uid=owner_uid, version=version, at=self._clock.now()
        )
        self._must_write = False

    def _report_owner_refusal(self) -> None:
        findings = []
        if refusal := self._writer.owner_refusal:
            findings.append(explain_call(refusal, "delete", NRT_PLURAL, "the object keeps its earlier owner"))
        self._findings.report("owner", findings)
