"""The webhook's self-signed certificate, and its form in a Secret."""

import base64
import ipaddress
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime  # noqa: TID251 - it only converts the Clock's time

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from topo_updater.runtime import timings


@dataclass(frozen=True)
class Certificate:
    """A certificate with its key, in PEM."""

    pem: bytes
    key: bytes
    bundle: bytes
    """What the API server must trust: this one, and the one before it, which a replica may still serve."""
    hosts: frozenset[str]
    expires_at: float

    @classmethod
    def issue(cls, hosts: Collection[str], now: float, previous: "Certificate | None") -> "Certificate":
        """A new one for these host names or IP addresses."""
        key = ec.generate_private_key(ec.SECP256R1())
        serial = x509.random_serial_number()
        # A name of its own keeps a client from taking it for the previous one in the bundle.
        name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"topo-updater-{serial:x}")])
        expires_at = int(now + timings.CERTIFICATE_LIFE)
        signed = (
            x509.CertificateBuilder()
            .subject_name(name)
            .issuer_name(name)
            .public_key(key.public_key())
            .serial_number(serial)
            .not_valid_before(datetime.fromtimestamp(now - timings.CERTIFICATE_BACKDATING, UTC))
            .not_valid_after(datetime.fromtimestamp(expires_at, UTC))
            .add_extension(x509.SubjectAlternativeName(map(_general_name, sorted(hosts))), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .sign(key, hashes.SHA256())
        )
        pem = signed.public_bytes(serialization.Encoding.PEM)
        key_pem = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        bundle = pem + previous.pem if previous else pem
        return cls(pem=pem, key=key_pem, bundle=bundle, hosts=frozenset(hosts), expires_at=expires_at)

    @classmethod
    def from_secret(cls, data: Mapping[str, str]) -> "Certificate | None":
        """None if the Secret is empty, or if its parts are damaged or do not belong together."""
        try:
            pem, key, bundle = (base64.b64decode(data[name]) for name in ("tls.crt", "tls.key", "ca.crt"))
            parsed = x509.load_pem_x509_certificate(pem)
            public_key = serialization.load_pem_private_key(key, password=None).public_key()
            names = parsed.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        except (KeyError, ValueError, TypeError, UnsupportedAlgorithm, x509.ExtensionNotFound):
            return None
        if public_key != parsed.public_key() or pem not in bundle:
            return None
        hosts = frozenset(str(name.value) for name in names)
        return cls(
            pem=pem, key=key, bundle=bundle, hosts=hosts, expires_at=parsed.not_valid_after_utc.timestamp()
        )

    def as_secret_data(self) -> dict[str, str]:
        """The reverse of `from_secret`."""
        parts = {"tls.crt": self.pem, "tls.key": self.key, "ca.crt": self.bundle}
        return {name: base64.b64encode(content).decode() for name, content in parts.items()}

    @property
    def ca_bundle(self) -> str:
        """The value of the field `caBundle`."""
        return base64.b64encode(self.bundle).decode()

    @property
    def renew_at(self) -> float:
        """When a new one is due."""
        return self.expires_at - timings.CERTIFICATE_RENEWAL


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
