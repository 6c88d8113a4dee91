"""Where an MQTT broker is and how to sign in to it. The settings say where a secret is kept, and never hold one."""

import ipaddress
import os
import re
import ssl
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from firmware_bridge.errors import InputError
from firmware_bridge.nodes import Settings
from firmware_bridge.samples import NS_PER_S, rfc3339

EXPIRY_WARNING_DAYS = 30
_PORTS = {"mqtt": 1883, "mqtts": 8883}
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


class Broker(Settings, frozen=True, kw_only=True):
    """A wrong value raises ValueError, to which msgspec adds the place in the file."""

    url: str
    version: Literal[5, "5", "3.1.1"] = 5
    client_id: str | None = None
    ca_file: Path | None = None  # the system's authorities by default
    cert_file: Path | None = None
    key_file: Path | None = None
    key_credential: str | None = None  # the name in systemd's LoadCredential=
    username: str | None = None
    password_file: Path | None = None
    password_env: str | None = None
    password_credential: str | None = None
    allow_plain_password: bool = False

    def __post_init__(self) -> None:
        self._check_url()
        passwords = [self.password_file, self.password_env, self.password_credential]
        if passwords.count(None) < 2:
            raise ValueError("has several of password_file, password_env and password_credential; keep one")
        if any(passwords) and self.username is None:
            raise ValueError("has a password but no username; add one")
        if any(passwords) and not (self.tls or self.allow_plain_password or is_loopback(self.host)):
            remedy = "use mqtts://, or on a network that you trust set allow_plain_password: true"
            raise ValueError(f"would send its password to {self.url} unencrypted; {remedy}")
        if not self.tls and (self.ca_file or self.cert_file):
            raise ValueError(f"has a certificate, but {self.url} is not encrypted; use mqtts://")
        if (self.key_file or self.key_credential) and not self.cert_file:
            raise ValueError("has a key but no cert_file; add the certificate that goes with it")

    @property
    def tls(self) -> bool:
        return urlsplit(self.url).scheme == "mqtts"

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def port(self) -> int:
        parts = urlsplit(self.url)
        return parts.port or _PORTS[parts.scheme]

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def speaks_5(self) -> bool:
        return self.version != "3.1.1"

    def read_password(self) -> str | None:
        if self.password_env:
            if self.password_env not in os.environ:
                raise InputError(f"password_env names {self.password_env}, which is not set; set it for the service")
            return os.environ[self.password_env]
        path = _credential(self.password_credential) if self.password_credential else self.password_file
        return _read(path).decode(errors="replace").rstrip("\r\n") if path else None

    def tls_context(self) -> ssl.SSLContext:
        """Verifies the broker's certificate and name. There is no setting that turns this off."""
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise InputError(f"{self.ca_file}: {error.strerror}; ca_file must be a readable PEM file") from None
        if self.cert_file:
            key = _credential(self.key_credential) if self.key_credential else self.key_file
            try:
                # Without a password, OpenSSL would ask for one at the terminal.
                context.load_cert_chain(self.cert_file, key, password="")
            except OSError as error:
                remedy = "give a readable PEM certificate and its unencrypted key"
                raise InputError(f"{self.cert_file} with key {key}: {error.strerror}; {remedy}") from None
        return context

    def check_files(self) -> None:
        """Raises InputError if a secret or certificate cannot be read."""
        self.read_password()
        if self.tls:
            self.tls_context()

    def own_certificate(self) -> str | None:
        """As PEM, without a key that shares its file."""
        with suppress(InputError):
            if self.cert_file and (found := _CERTIFICATE.search(_read(self.cert_file))):
                return found[0].decode(errors="replace")
        return None

    def certificate_expiry(self) -> dict[Path, int]:
        """When each certificate file stops working, in nanoseconds since 1970."""
        expiry = {}
        # A chain needs all its certificates. A file of authorities may keep old ones beside their successors.
        for path, decides in (self.cert_file, min), (self.ca_file, max):
            if path and (ends := [_not_after_ns(pem) for pem in _CERTIFICATE.findall(_read(path))]):
                expiry[path] = decides(ends)
        return expiry

    def certificate_warnings(self, now_ns: int) -> list[str]:
        try:
            expiry = self.certificate_expiry()
        except InputError as error:
            return [str(error)]
        return [warning for path, end_ns in expiry.items() for warning in expiry_warnings(str(path), end_ns, now_ns)]

    def _check_url(self) -> None:
        if "@" in self.url:
            raise ValueError("has a user or password in its url; use username, and password_file or password_env")
        try:
            parts = urlsplit(self.url)
            sound = parts.scheme in _PORTS and parts.hostname and parts.port != 0 and parts.path in ("", "/")
        except ValueError:
            sound = False
        if not sound:
            raise ValueError(f"has the url {self.url!r}; write it as mqtts://host:8883 or mqtt://host:1883")


def expiry_warnings(whose: str, end_ns: int, now_ns: int) -> list[str]:
    soon = end_ns - now_ns < EXPIRY_WARNING_DAYS * 86400 * NS_PER_S
    return [
        f"certificate {whose} {'expired' if end_ns < now_ns else 'expires'} on {rfc3339(end_ns)[:10]}; renew it"
    ] * soon


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _credential(name: str) -> Path:
    if "CREDENTIALS_DIRECTORY" not in os.environ:
        remedy = f"add LoadCredential={name}:FILE to the unit, or in a shell set CREDENTIALS_DIRECTORY to its folder"
        raise InputError(f"systemd passed no credential {name}; {remedy}")
    return Path(os.environ["CREDENTIALS_DIRECTORY"], name)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path, and that the service may read it") from None


def _not_after_ns(pem: bytes) -> int:
    # The ssl module only shows the dates of authorities. This saves the gateway a dependency on cryptography.
    try:
        der = ssl.PEM_cert_to_DER_cert(pem.decode())
        fields = _der_items(_der_items(_der_items(der)[0][1])[0][1])
        validity = [body for tag, body in fields if tag == 0x30][2]  # after the algorithm and the issuer
        text = _der_items(validity)[1][1].decode()
        year = "%y" if len(text) == 13 else "%Y"
        return int(datetime.strptime(text, f"{year}%m%d%H%M%S%z").timestamp()) * NS_PER_S
    except (ValueError, IndexError):
        raise InputError("a certificate is damaged; check cert_file and ca_file") from None


def _der_items(der: bytes) -> list[tuple[int, bytes]]:
    items, at = [], 0
    while at < len(der):
        tag, size, at = der[at], der[at + 1], at + 2
        if size & 0x80:
            size, at = int.from_bytes(der[at : at + size - 0x80]), at + size - 0x80
        items.append((tag, der[at : at + size]))
        at += size
    return items
