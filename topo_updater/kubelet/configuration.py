"""kubelet's configuration, from its /configz endpoint or from a file."""

import ssl
from collections.abc import Mapping
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal
from urllib.parse import unquote, urlsplit

from pydantic import BeforeValidator, Field

from topo_updater.findings import FindingError, Kind
from topo_updater.parsing.documents import read_documents, read_stream
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.gostyle import parse_bool
from topo_updater.parsing.model import ForeignModel
from topo_updater.parsing.text import printable, quoted, whole_number
from topo_updater.runtime import timings
from topo_updater.topology.snapshot import KubeletConfig, Policy, Scope

_MAX_NUMA_NODES = "max-allowable-numa-nodes"
_Lowered = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


class _Document(ForeignModel):
    """The fields of a KubeletConfiguration that admission depends on."""

    topology_manager_policy: Literal[Policy, ""] = ""
    topology_manager_scope: Literal[Scope, ""] = ""
    cpu_manager_policy: Annotated[str, _Lowered] = ""
    memory_manager_policy: Annotated[str, _Lowered] = ""
    cpu_manager_policy_options: Mapping[str, str] = Field(default_factory=dict)
    topology_manager_policy_options: Mapping[str, str] = Field(default_factory=dict)


class _Handwritten(_Document):
    """The same from a file, in which a misspelt key is an error."""

    catches_typos: ClassVar = True


def configz_uri(address: str, port: int = 10250) -> str:
    """The URI of a kubelet's /configz."""
    return f"https://[{address}]:{port}/configz" if ":" in address else f"https://{address}:{port}/configz"


def file_of(uri: str) -> Path | None:
    """The path of a file:// URI, or None for any other."""
    return Path(unquote(uri.removeprefix("file://"))) if uri.startswith("file://") else None


def read_kubelet_config(uri: str, token_file: Path, ca_file: Path | None) -> KubeletConfig:
    """Reads an https:// or file:// URI. Raises FindingError."""
    path = file_of(uri)
    try:
        return parse_kubelet_config(read_documents(path) if path else _fetch(uri, token_file, ca_file))
    except (OSError, HTTPException, ValueError) as error:
        cause = printable(getattr(error, "strerror", None) or error, 300)
        raise FindingError(
            Kind.KUBELET_CONFIG_UNREADABLE,
            "kubelet",
            f"cannot read kubelet's configuration at {printable(uri)}: {cause}",
            "Point --kubelet-config-uri at kubelet's /configz or at file:///path/to/its/config",
        ) from None


def parse_kubelet_config(documents: list[Any]) -> KubeletConfig:
    """Reads the one KubeletConfiguration among the documents. Raises BadInputError."""
    mappings = [document for document in documents if isinstance(document, dict)]
    candidates = [
        document.get("kubeletconfig", document)
        for document in mappings
        if document.get("kind", "KubeletConfiguration") == "KubeletConfiguration"
    ]
    if len(candidates) != 1:
        raise BadInputError(f"expected one KubeletConfiguration, found {len(candidates)}")
    document = (_Document if "kubeletconfig" in mappings[0] else _Handwritten).read(candidates[0])
    options = {**document.cpu_manager_policy_options, **document.topology_manager_policy_options}
    written = options.pop(_MAX_NUMA_NODES, None)
    max_numa_nodes = whole_number(written or "")
    if written is not None and max_numa_nodes is None:
        raise BadInputError(f"{_MAX_NUMA_NODES} is {quoted(written)}; write a whole number, such as 8")
    return KubeletConfig(
        policy=document.topology_manager_policy or "none",
        scope=document.topology_manager_scope or "container",
        manages_cpu=document.cpu_manager_policy == "static",
        manages_memory=document.memory_manager_policy == "static",
        max_numa_nodes=max_numa_nodes,
        options=frozenset(name for name, value in options.items() if parse_bool(value)),
    )


def _fetch(uri: str, token_file: Path, ca_file: Path | None) -> list[Any]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ca_file:
        context.load_verify_locations(ca_file)
    else:  # kubelet's certificate is usually self-signed
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    token = token_file.read_text().strip() if token_file.is_file() else ""
    if not (token.isascii() and token.isprintable()):  # http.client would quote the secret in its error
        raise OSError(f"{token_file} does not hold one token")
    parts = urlsplit(uri)
    connection = HTTPSConnection(parts.netloc, timeout=timings.CONFIGZ_TIMEOUT, context=context)
    try:
        connection.request("GET", parts.path, headers={"Authorization": f"Bearer {token}"} if token else {})
        response = connection.getresponse()
        if response.status == 403:
            raise OSError("403 Forbidden; grant get on nodes/configz, or before kubelet 1.33 on nodes/proxy")
        if response.status == 401:
            raise OSError(f"401 Unauthorized; check the token in {token_file} (--api-auth-token-file)")
        if response.status != 200:
            raise OSError(f"{response.status} {response.reason}")
        return read_stream(response)
    finally:
        connection.close()
