"""Every delay, deadline, back-off and rate limit, with its reason. Times are in seconds."""

import math
from typing import NamedTuple


class Backoff(NamedTuple):
    """Delays that double from `first` up to `longest`. Jitter shortens each by up to a half."""

    first: float
    longest: float
    ignores_wakeups: bool = False
    """For writes: a busy node must not hammer an API server that is failing."""

    def after(self, delay: float) -> float:
        """The delay that follows this one, without jitter. The first follows 0."""
        return min(2 * delay, self.longest) if delay else self.first


class Rate(NamedTuple):
    """A rate limit."""

    per_second: float
    burst: int


# The runtime and the commands
STUCK = 120  # one run of a reconciler; each call in it has a deadline far below this
CRASH_BACKOFF = Backoff(0.5, 10)
UNTIL_WOKEN = Backoff(math.inf, math.inf)  # for a failure that only a change of the input can cure
SHUTDOWN_WAIT = 1  # for the advertiser's last run, before its plugins are stopped
HTTP_TIMEOUT = 5  # for a client of our own endpoints that sends nothing
CONFIG_SAVE_PAUSE = 0.2  # while an editor saves, the file is gone or empty
ONESHOT_TIMEOUT = 15  # three API deadlines
COMMAND_POLL = 0.05  # a command has no wake-ups, so it asks again
COMMAND_KUBELET_WAIT = 6  # longer than KUBELET_START_WINDOW
DUMP_WATCH_INTERVAL = 1  # `dump --watch` sees kubelet's changes only by asking
DUMP_WATCH_PAUSE = 0.1  # all clients share kubelet's 100 calls a second
DUMP_WATCH_FULL_SCAN = 30  # how often it reads kubelet's configuration and a large reply again
DOCTOR_RECHECKS = (0, 0.5, 0.5)  # a pod may come or go between reading the node and reading the object
DOCTOR_CLUSTER_RECHECK = 2  # longer than a daemon needs to show a new pod

# Asking kubelet
LIST_TIMEOUT = 5
ALLOCATABLE_TIMEOUT = 20  # kubelet needs 3 s of CPU for 655,360 devices
RATE_LIMIT_PAUSES = (0.02, 0.05, 0.1, 0.2)  # kubelet's limit refills within 10 ms, but others compete for it
SCAN_RATE = Rate(25, 5)  # two calls each, which leaves others half of kubelet's limit
SCAN_BACKOFF = Backoff(0.05, 5)
RESCANS = (0.02, 0.1, 0.4, 1.5)  # after an event: a file or the API server changes a little before List does
SLOW_SCAN = 0.05  # a scan that takes longer has used memory that is worth giving back
INCOMPLETE_REPLY_PAUSE = 0.025  # an admission takes about 0.02
ADMISSION_WAIT = 0.3  # for List to show all that a new pod requests; new pods must not starve the object
UNVERIFIED_ADMISSION_WAIT = 0.05  # the same, where the pods' requests cannot be read
READMISSION_STALL = 60  # a restarted kubelet that has added no pod for this long will not list the others
KUBELET_START_WINDOW = 5  # a new kubelet lists no pods for about a second
KUBELET_START_WINDOW_BLIND = 60  # without the API server's pods, an empty List may be a slow start
KUBELET_START_POLL = Backoff(0.1, 0.1)  # the end of a start changes no file
REFETCH_AFTER_SOCKET = 1  # a plugin's socket comes or goes a little before kubelet acts on it
REFETCH_AFTER_CHECKPOINT = 5  # a checkpoint write that a pod explains may also hide a plugin's return
CONFIGZ_TIMEOUT = 3
CONFIGZ_INTERVAL = 600  # it costs more than a scan, and changes only with a restart, which we see at once
KUBELET_CONFIG_BACKOFF = Backoff(0.1, 5)  # nothing is published until the policy is known
CONFIGZ_FALLBACK_BACKOFF = Backoff(1, 60)  # the config files serve in the meantime
CONFIGZ_WAIT = 10  # for /configz, once kubelet and the API server answer, before the files are believed
CONFIGZ_WAIT_AFTER_OUTAGE = 200  # kubelet caches a refusal by a starting API server for up to two minutes

# Asking the NVIDIA driver
NVML_TIMEOUT = 8  # a cold start of NVML takes seconds, and a hung driver never answers
NVML_KILL_WAIT = 1  # SIGKILL does not reach a process that is stuck in the kernel
NVML_BACKOFF = Backoff(1, 60)  # a driver may load minutes after the node starts

# Refreshing a kubeconfig's OIDC tokens
ID_TOKEN_MARGIN = 10  # as in client-go, for an API server whose clock is ahead
OIDC_TIMEOUT = 30  # long, since an answer that we give up on may hold the only copy of the new tokens
KUBECONFIG_LOCK_WAIT = 3  # kubectl holds the lock only while it writes the file
KUBECONFIG_LOCK_POLL = 0.05

# Reading from the API server
API_TIMEOUT = 5
API_LIST_TIMEOUT = 60  # for a list that keeps arriving, as that of thousands of finished pods does
MAX_RETRY_AFTER = 3600  # beyond this, a Retry-After header is a mistake
WATCH_TIMEOUT = 300  # with jitter of a half, so that a fleet renews its watches evenly
WATCH_TIMEOUT_MARGIN = 15  # for the server to end the watch, before we do
LONGEST_RETRY_AFTER = 60  # a command that is told to wait longer says so, and ends
LAST_WRITE_TIMEOUT = 2  # at shutdown, well inside the pod's grace period
# A watch may get its last event just before its timeout, and then stay silent for as long again.
INFORMER_STUCK = 2 * (WATCH_TIMEOUT + WATCH_TIMEOUT_MARGIN) + STUCK
WATCH_CATCH_UP = 1  # the shortest timeout that the server takes; an expired version shows at once
WATCH_HEALTHY = 10  # a watch that ends sooner counts as a failure
WATCH_LAG = 5  # a watch that has not brought a known change by then is half-open
WATCH_BACKOFF = Backoff(0.5, 60)  # as in client-go, a long outage ends up at one try in 30 to 60 s
RECOVERY_INTERVAL = 10  # one success ends the back-off of all; a flapping watch must not do that constantly
DRA_REFUSED_BACKOFF = Backoff(600, 600, ignores_wakeups=True)  # a role or a cluster rarely gains DRA
DRIVER_START_WINDOW = 60  # a driver's socket is there before it answers, and its first answer changes no file
DRIVER_POLL = 0.5
DRA_BACKOFF = Backoff(1, 60)  # until a claim is read, its devices count as held

# Writing the NodeResourceTopology
PUBLISH_RATE = Rate(4.5, 5)  # a burst of pods is merged into a few writes
REPAIR_RATE = Rate(0.1, 4)  # we do not fight another exporter at full speed
PUBLISH_BACKOFF = Backoff(0.2, 60, ignores_wakeups=True)
PUBLISH_OVERDUE = 1  # a write that is pending for longer fails /readyz
FOLLOW_UP_WRITES = (3, 7, 15)  # the scheduler's cache catches up without an event, so a waiting pod needs one
RIVAL_MEMORY = 300  # another exporter may write only once a minute

# Writing the Node and its Events
NODE_STATUS_RATE = Rate(1, 10)
SLOTS_RATE = Rate(10, 20)  # while a lower count waits, the scheduler binds pods that kubelet refuses
SLOTS_RAISE_PAUSE = 0.2  # without a change; kubelet frees a pod a moment before the scheduler does
SLOTS_POD_WAIT = 0.5  # for the watch to bring a pod that kubelet lists already
SLOTS_RAISE_LIMIT = 0.6  # on a node that never comes to rest
NODE_BACKOFF = Backoff(0.2, 60, ignores_wakeups=True)
NODE_CONFLICT_BACKOFF = Backoff(0.1, 5)  # the watch usually brings the other edit at once
TAINT_WARNING = 120  # a GPU node's plugins usually start sooner
EVENT_RATE = Rate(1 / 60, 10)
REFUSAL_EVENT_RATE = Rate(1 / 10, 25)  # kubelet itself sends an Event for every refused pod
OWNER_EVENT_RATE = Rate(1 / 60, 5)  # a ReplicaSet's pods all fail for one cause
REFUSAL_WAIT = 1  # for a scan that shows a pod which kubelet admitted just before the refused one
EVENT_GRACE = 30  # most findings pass by themselves, as when a driver loads or kubelet restarts
EVENT_REPEAT = 3000  # the API server keeps an Event for an hour
EVENT_BACKOFF = Backoff(1, 600, ignores_wakeups=True)
EVENT_FORBIDDEN_BACKOFF = Backoff(EVENT_REPEAT, EVENT_REPEAT, ignores_wakeups=True)

# Two daemons on one node
STANDBY_POLL = 0.05  # trying a lock costs microseconds
STANDBY_SLOW_POLL = Backoff(0.5, 0.5)  # after HAND_OVER_GRACE
HAND_OVER_GRACE = 120  # in a rolling update, the old daemon is no rival for this long

# The mock device plugins
GATE_GRACE = 300  # a gate closes whenever kubelet or HAMi's plugin restarts; kubelet waits as long for one
RIVAL_POLL = 1  # a plugin that is killed changes no file
PLUGIN_SERVER_TIMEOUT = 5
REGISTER_TIMEOUT = 2  # for the call, and for kubelet to connect back
REGISTER_BACKOFF = Backoff(0.02, 2)  # while we are not registered, new pods fail
REGISTER_WARNING = 10  # a kubelet restart takes less, and is no fault
STREAM_HEALTHY = 1  # a stream that kubelet ends sooner counts as a failure
STREAM_END_PAUSE = 0.02  # kubelet takes the end of any stream for the end of the resource's newest one
LAST_LIST_PAUSE = 0.1  # for kubelet to read an empty list before the stream ends
LIST_LAG = 1  # a list that kubelet does not offer by then has been dropped
SOCKET_PROBE_TIMEOUT = 1
STALE_SOCKET_AGE = 5  # a younger socket that refuses connections may be about to listen

# The controller
CONTROLLER_CONFIG_POLL = 5  # kubelet itself takes up to a minute to update a ConfigMap's volume
DISCOVERY_BACKOFF = Backoff(0.5, 10)  # for a NodeClass whose CRD comes later; the server answers from memory
OVERLAY_PASS_RATE = Rate(4, 10)  # a pool that grows by hundreds of nodes is merged into a few passes
OVERLAY_WRITE_RATE = Rate(5, 500)  # each write makes Karpenter compute all instance types again
OVERLAY_BACKOFF = Backoff(0.2, 60, ignores_wakeups=True)
RESOURCE_SETTLE = 900  # a GPU driver can take ten minutes to install; Karpenter waits as long for a new node
CLAIM_STUCK = 120  # a new node's plugins usually start sooner
CLAIM_POLL = 10  # while a NodeClaim waits, since its getting older is no event

# The webhook. The API server gives it 2 s for a new pod, 5 s for a binding, and 3 s for an eviction.
BINDING_HOLD = 3  # then the binding is denied; a starved machine has needed most of a second more
BINDING_CALL = 2  # for a call to the API server, after which the binding is allowed
ALIGNMENT_HOLD = 0.7  # behind earlier pods, for one that only prefers alignment
ALIGNMENT_SEARCH = 0.7  # for another node; the denial costs that pod up to 2 s more
ALIGNMENT_SEARCH_LATEST = 1.5
CHECK_POLL = 0.01  # only the first binding in a node's queue looks, and only into memory
POD_WATCH_WAIT = 1  # for our watch to bring a pod that the scheduler has seen
NOMINATION_WAIT = 1  # from a victim's deletion until the scheduler has nominated its preemptor
BINDING_STORED_WAIT = 5  # an allowed binding may be denied by another webhook, or lost
KUBELET_DECISION_WAIT = 15  # a bound pod without a status for this long means that kubelet is away
OBJECT_LAG = 3  # the daemon needs a few hundredths of a second, and a quarter in a burst
DAEMON_WAIT = 120  # for a daemon that is replaced or a kubelet that restarts, before pods go unchecked
DAEMON_RECOVERED = 60  # a daemon that crashes sooner than this after its start is in a crash loop
WAIT_WITHOUT_TERM = 60  # about ten tries of the scheduler
EVICTION_POLL = 0.05
EVICTION_SETTLE = 0.1  # the scheduler is quicker than our watch, so the preemptor may still be on its way
EVICTION_OTHER_TRY = 0.2  # for the victim of a try on another node to show; below half of EVICTION_HOLD
EVICTION_YIELD = 0.6  # above EVICTION_HOLD, so that the other node's victims have had their answers
EVICTION_TRY_LINGERS = 2  # a try on a node that the pod has left, with each of its reviews held
EVICTION_MARK_WAIT = 1  # for our watch to show a victim that we have allowed
EVICTION_AFTER_OBJECT = 0.2  # for a binding that has waited for the same object to be recorded
EVICTION_LONGEST_HOLD = 2  # the API server waits for 3 s
EVICTION_HOLD = 0.5  # from 1.33 the scheduler tries again at once, and before that it stands still meanwhile
EVICTION_HOLD_FOR_OBJECT = 1.5  # an earlier victim of the same preemption may have just ended
EVICTION_HOLD_FOR_SIBLING = 1.2  # for another victim of the same try to be allowed and marked
EVICTION_SECOND_LOOK = 1  # for the scheduler to find room that has just appeared on another node
EVICTION_HELD_BINDING = 3  # for the answer to another pod's binding; few are held for longer
EVICTION_AGAINST_BUDGET = 1  # for the scheduler to choose again, once a binding that it counted is denied
MADE_ROOM_KEPT = 12  # for a preemptor that has left the room which it made; the scheduler backs off for 10 s
EVICTION_PATIENCE = 20  # for one preemptor on one node, as where a label cannot be written
EVICTION_MEMORY = 45  # a preemptor without a denial for this long starts anew; above WAKE_UP_BACKOFF
LABELS_SEEN = 1  # from our watch bringing a label until the scheduler chooses by it; 0.3 was too short
LABELS_TRUSTED = 3  # by then even a slow scheduler has seen it
WAKE_UP_BACKOFF = Backoff(0.6, 30)  # after EVICTION_HOLD, so the first wake-up comes after LABELS_SEEN
PREEMPTOR_WRITE_RATE = Rate(20, 50)
PREEMPTOR_REST = 0.1
NOMINATOR_REST = 0.05  # a write must be there before the scheduler's first back-off of 1 s ends
NOMINATION_RATE = Rate(50, 100)  # as the scheduler's own limit on calls
NOMINATION_RECHECK = 1
DENIAL_REPORT_WAIT = 3  # for the scheduler to copy our denial into the pod's status
NOMINATION_BACKOFF = Backoff(5, 300)  # for a pod that cannot be patched, or does not go where it is sent
OVERSLEEP_BACKOFF = Backoff(1, 300)  # at the first, the scheduler may be waking the pod by itself
OVERSLEEP_RATE = Rate(2, 10)  # each wake-up may look at every pod
NEW_POD_WAIT = 3  # from a new pod's first denial until every replica's watch has the pod
DEMAND_AFTERLIFE = 60  # from the last waiting pod of a shape until its labels go
DEMAND_AFTERLIFE_PER_LABEL = 0.2
LABEL_PASS = 0.2  # of work, before a pass looks for changed nodes again
LABEL_PASS_RATE = Rate(20, 5)  # each event of any pod asks for a pass
LABELLER_REST = 0.02
SLOW_LOOP_REST = 0.5  # for the shelver and the reporter, which each event of any pod wakes too
LABEL_WRITE_RATE = Rate(150, 50)  # two replicas label 5,000 nodes before the scheduler's sixth try, at 25 s
LABEL_RECHECK = 0.5  # while an object is behind, since its becoming stale is no event
LABEL_BACKOFF = Backoff(0.2, 5, ignores_wakeups=True)
LABEL_RETRY_AFTER_TIMEOUT = 20
REFUSED_LABEL_BACKOFF = Backoff(10, 600)  # other pods have the label meanwhile
LABEL_REMOVALS_MEMORY = 60
LABEL_RENEWAL = 10  # for the stamp of a label that is still true
LABEL_ABANDONED = 30  # three times that; the node's daemon then removes the label
SHELF_PASS_RATE = Rate(1, 2)  # an autoscaler takes longer than that to give up a node
SHELF_WRITE_RATE = Rate(20, 50)
SHELF_RECHECK = 5  # while a pod is shelved, since an object's going stale is no event
SHELF_BLIND = 60  # without a watch, as while an API server restarts, before every pod is released
SHELF_RETRY = 60  # for a pod that could not be patched
SHORTEST_SHELF_TIME = 1800  # a useless node for five minutes in each half hour, at first
WAIT_REPORT_PASS_RATE = Rate(2, 2)
WAIT_EVENT_RENEWAL = 1800  # half of the hour for which the API server keeps an Event by default
WAIT_EVENT_RECHECK = 60
WAIT_EVENT_FOR_DENIED = 15  # a pod that no label keeps off a node is mostly bound elsewhere before then
WAIT_EVENT_RATE = Rate(10, 50)  # the scheduler itself sends an Event for each of these pods
CERTIFICATE_LIFE = 365 * 86400
CERTIFICATE_RENEWAL = 90 * 86400  # before its end
CERTIFICATE_BACKDATING = 3600  # the API server's clock may be behind ours
CERTIFICATE_RECHECK = 3600  # the wall clock may jump
REGISTRATION_BACKOFF = Backoff(0.2, 10)
CONFIGURATION_SPREAD = 1  # until every API server and replica has seen a changed configuration
NEW_PATH_POLL = 0.1  # each stranger's request asks this often, for CONFIGURATION_SPREAD
OLD_PATH_LIFE = 3  # for a slow API server; a public path is open to anyone for that much longer
PEERS_SETTLED = 5  # for a rollback's first pod to appear, or for a balancer to show us every replica
PEER_POLL = 0.5
PEER_TIMEOUT = 1
STRANGER_WAIT = 10  # from a new connection to its first line; the API server may keep a spare one unused
IDLE_CONNECTION = 120  # the API server closes its own after 90 s, and so never writes into one that we close
ACCEPT_PAUSE = 0.1  # after an error, such as a lack of file descriptors
WEBHOOK_THREAD_TURN = 0.0005  # a request waits for a busy thread several times, by default 5 ms each
WEBHOOK_DRAIN = 3  # for the Service's endpoints to reach the API server
WEBHOOK_SHUTDOWN = 5  # for the bindings that it holds
