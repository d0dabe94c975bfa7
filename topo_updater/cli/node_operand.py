"""The NODE of `doctor NODE` and `dump NODE`, which run in that node's daemon pod."""

from topo_updater.cli.cluster_flags import ACCESS_FLAGS, connect, kubectl_flags, object_name
from topo_updater.cli.flags import Command, Options
from topo_updater.dump.daemon_pod import DaemonPod, find_daemon_pod
from topo_updater.parsing.errors import BadInputError
from topo_updater.settings import Flag, Settings

NODE_OPERAND_FLAGS = (
    Flag("namespace", object_name, None, "where the daemon's pod is; else it is looked for", short="n"),
    *ACCESS_FLAGS,
)


def is_about_a_cluster(options: Options) -> bool:
    """Whether the command line shows that the command is not meant for this machine."""
    return bool(
        options.as_plugin or options.namespace or any(vars(options)[flag.key] for flag in ACCESS_FLAGS)
    )


def named_daemon(settings: Settings, options: Options, command: Command) -> DaemonPod | None:
    """The daemon of the node that the operand names. None means this machine."""
    if not options.operands:
        if is_about_a_cluster(options):
            raise BadInputError(f"{command.name} needs a node's name; `kubectl topo nodes` lists them")
        return None
    node = object_name(options.operands[0].removeprefix("node/"))
    client = connect(settings, options)
    return find_daemon_pod(client, node, options.namespace or "", kubectl_flags(settings, options))
