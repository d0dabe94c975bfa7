"""What runs the reconcilers: threads, the clock, retries and wake-ups. It knows nothing about Kubernetes."""

from topo_updater.runtime.backoff import RateLimiter, RequeueError, RetryError, RetryTimer
from topo_updater.runtime.clock import Clock, Schedule, Stopwatch, soonest
from topo_updater.runtime.loop import Reconciler
from topo_updater.runtime.manager import Manager
from topo_updater.runtime.signals import Signal, Value, Wakeup
