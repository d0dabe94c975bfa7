"""`topo-updater slots`."""

import yaml

from topo_updater.cli.cluster_flags import ACCESS_FLAGS, AS_WRITTEN_FLAG, NAMESPACE_FLAG, connect
from topo_updater.cli.flags import Command, Options
from topo_updater.cli.operands import read_pods
from topo_updater.cluster.client import Client
from topo_updater.config.file import config_of, read_named_config
from topo_updater.parsing.documents import parse_documents
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.names import is_extended_resource
from topo_updater.parsing.text import printable, quoted, some
from topo_updater.settings import Flag, Settings
from topo_updater.slots.entries import DOMAIN, entries_for
from topo_updater.workloads.dry_run import NOT_COUNTED


def _resource_name(text: str) -> str:
    if not is_extended_resource(text):
        raise BadInputError(f"{quoted(text)} is not an extended resource; write it like example.com/train")
    return text


COMMAND = Command(
    "slots",
    "Print the config entry that gives a workload slots, and the line to add to its pods.",
    [
        "kubectl topo slots trainer.yaml -n ml",
        "topo-updater slots --config config.yaml trainer.yaml",
        "kubectl get deployment trainer -o yaml | topo-updater slots --name example.com/train -",
    ],
    ("config", "kubeconfig"),
    (
        Flag("name", _resource_name, None, f"the slot's name; by default {DOMAIN}/ and the workload's"),
        AS_WRITTEN_FLAG,
        NAMESPACE_FLAG,
        *ACCESS_FLAGS,
    ),
    operand="WORKLOAD.yaml",
)


def main(settings: Settings, options: Options) -> int:
    """Prints the entries to add to the config, and what to change in each workload."""
    client, why_none = _cluster_at_hand(settings, options)
    manifests, skipped = read_pods(options, client, client.default_namespace() if client else "default")
    configured = [(entry.name, entry.shape) for entry in read_named_config(settings).mock.resources]
    resources, comments = entries_for(manifests, configured, options.name)
    if skipped:
        comments.append(f"Skipped, for having no pod template: {some(skipped, 20)}.")
    if client and client.context_name:  # nobody may have thought of a cluster, so it may be the wrong one
        context = quoted(client.context_name)
        comments.append(f"Dry runs go to the context {context}, unless you give --as-written.")
    if why_none:
        comments.append(f"Note: {NOT_COUNTED}, since {printable(why_none, 400)}.")
    text = yaml.safe_dump({"mock": {"resources": resources}}, sort_keys=False) if resources else ""
    text += "\n".join(f"# {line}" for line in comments)
    config_of(parse_documents(text.encode()))  # for its limits
    print(text)
    return 0


def _cluster_at_hand(settings: Settings, options: Options) -> tuple[Client | None, str]:
    """The client, or else why there is none. The command needs no cluster unless it is told to use one."""
    if options.as_written:
        return None, ""
    try:
        return connect(settings, options), ""
    except BadInputError as error:
        if settings.kubeconfig or options.context:
            raise
        return None, str(error)
