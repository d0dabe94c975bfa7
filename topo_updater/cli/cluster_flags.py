"""kubectl's flags, for the commands that read the whole cluster."""

import gc
import sys

from topo_updater.cli.flags import Options
from topo_updater.cluster.client import Client
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.gostyle import parse_bool
from topo_updater.parsing.names import is_object_name
from topo_updater.parsing.text import quoted
from topo_updater.runtime import Clock
from topo_updater.settings import Flag, Settings


def object_name(text: str) -> str:
    """A parser for a name that goes into a path or a selector."""
    if not is_object_name(text):
        raise BadInputError(
            f"{quoted(text)} is not an object's name; use lower-case letters, digits, - and ."
        )
    return text


ACCESS_FLAGS = (
    Flag("context", str, None, "the kubeconfig's context to use"),
    Flag("as", str, None, "the user to impersonate"),
    Flag("as-group", str, None, "a group to impersonate; it may be repeated", repeats=True),
    Flag("as-uid", str, None, "the UID to impersonate"),
)
CLUSTER_FLAGS = (
    *ACCESS_FLAGS,
    Flag("selector", str, "", "only the nodes with these labels, such as pool=gpu", short="l"),
)
NAMESPACE_FLAG = Flag("namespace", object_name, None, "the workload's; else the context's", short="n")
AS_WRITTEN_FLAG = Flag("as-written", parse_bool, "false", "do not ask the API server what it adds to a pod")


def connect(settings: Settings, options: Options) -> Client:
    """Raises BadInputError."""
    gc.set_threshold(500_000)  # with the default, collecting took a third of the time for 5,000 nodes
    sys.setswitchinterval(0.0005)  # the threads that read need the interpreter after each small read
    impersonation = {"as": vars(options)["as"], "as-groups": options.as_group, "as-uid": options.as_uid}
    overrides = {key: value for key, value in impersonation.items() if value}
    return Client(settings.kubeconfig, Clock(), context=options.context, user=overrides, as_kubectl=True)


def kubectl_flags(settings: Settings, options: Options) -> list[str]:
    """The flags that were given to choose the cluster and the user. kubectl has the same ones."""
    words = []
    for flag in ACCESS_FLAGS:
        given = vars(options)[flag.key]
        values = given if flag.repeats else [given]
        words += [f"--{flag.name}={value}" for value in values if value]
    return [*words, f"--kubeconfig={settings.kubeconfig}"] if settings.kubeconfig else words
