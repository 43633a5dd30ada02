"""A node's identity: a self-signed certificate, and the TLS contexts that prove it."""

import contextlib
import functools
import hashlib
import os
import secrets
import ssl
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from packtrain.errors import PacktrainError
from packtrain.storage.disk import full_disk_explained

_CERTIFICATE_START = "-----BEGIN CERTIFICATE-----"


def fingerprint(certificate: bytes) -> str:
    return hashlib.sha256(certificate).hexdigest()


class Identity:
    """The key and certificate in a file. It follows that file, which another process may renew."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._certificate = _read_certificate(path)

    @classmethod
    def open(cls, path: Path) -> "Identity":
        if not path.exists():
            with full_disk_explained(path.parent):
                _create(path)
        try:
            identity = cls(path)
            identity.server_context(())
        except (ValueError, OSError) as error:
            raise PacktrainError(f"{path} is damaged", "delete it, then pair your computers again") from error
        return identity

    @property
    def certificate(self) -> bytes:
        with contextlib.suppress(ValueError, OSError):
            self._certificate = _read_certificate(self.path)
        return self._certificate

    def renew(self) -> None:
        """Replaces the key and the certificate. No paired computer knows the new ones."""
        with full_disk_explained(self.path.parent):
            _create(self.path, replacing=True)

    def server_context(self, trusted: tuple[bytes, ...]) -> ssl.SSLContext:
        """Lets in only clients with one of these certificates. With none, it asks for none: for pairing."""
        return _context(self.path, self.certificate, ssl.PROTOCOL_TLS_SERVER, trusted)

    def client_context(self, trusted: bytes | None) -> ssl.SSLContext:
        """Accepts only a server with this certificate. With None, any: for pairing."""
        return _context(self.path, self.certificate, ssl.PROTOCOL_TLS_CLIENT, (trusted,) if trusted else ())


def _read_certificate(path: Path) -> bytes:
    pem = path.read_text(encoding="ascii")
    return ssl.PEM_cert_to_DER_cert(pem[pem.index(_CERTIFICATE_START) :])


@functools.lru_cache(maxsize=64)
def _context(path: Path, own: bytes, side: int, trusted: tuple[bytes, ...]) -> ssl.SSLContext:
    """`own` is the file's certificate, and only a part of the cache's key."""
    context = ssl.SSLContext(side)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED if trusted else ssl.CERT_NONE
    if side == ssl.PROTOCOL_TLS_SERVER:
        context.num_tickets = 0
    context.load_cert_chain(path)
    if trusted:
        context.load_verify_locations(cadata=b"".join(trusted))
    return context


def is_certificate(data: bytes) -> bool:
    """True of exactly one certificate. Anything else, once stored, would spoil the list of trusted ones."""
    from cryptography import x509

    try:
        x509.load_der_x509_certificate(data)
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=data)
    except (ValueError, ssl.SSLError, x509.InvalidVersion):
        return False
    return True


def _create(path: Path, *, replacing: bool = False) -> None:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
    from filelock import FileLock

    key = ec.generate_private_key(ec.SECP256R1())
    # OpenSSL finds trusted certificates by subject, so each needs its own.
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"packtrain-{secrets.token_hex(16)}")])
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        # Valid at any date, so that a wrong clock locks nobody out.
        .not_valid_before(datetime(1970, 1, 1, tzinfo=UTC))
        .not_valid_after(datetime(9999, 12, 31, tzinfo=UTC))
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    with FileLock(f"{path}.lock"):
        if path.exists() and not replacing:
            return
        # A temporary file is readable by its owner alone from its first moment.
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
            file.write(certificate.public_bytes(Encoding.PEM))
            file.flush()
            os.fsync(file.fileno())
        Path(file.name).replace(path)
