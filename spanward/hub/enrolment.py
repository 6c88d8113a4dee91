"""Certificates for a fleet's broker, hub and gateways, from an authority of its own."""

import ipaddress
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from edge_agent.admin.copies import new_folder
from edge_agent.remote.signing import public_text, read_key, write_key
from firmware_bridge.atomic import write_atomically
from firmware_bridge.errors import InputError
from firmware_bridge.links.broker import Broker
from spanward.archive.arrival import NAME
from spanward.hub.settings import HubSettings

HUB_NAME = "spanward:hub"  # as in configs/mosquitto.acl
_AUTHORITY_DAYS, _CERTIFICATE_DAYS = 7300, 1825
# A gateway with no clock battery starts in 1970, and must still be able to connect and say so.
_VALID_FROM = datetime(1970, 1, 1, tzinfo=UTC)
_Key = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


def enrol_fleet(broker: Broker, public_host: str, out: Path, ca_key_file: Path | None) -> None:
    """Writes the authority and the hub's files where the hub file names them, and the broker's into `out`."""
    ca_file, ca_key_file = _authority_files(broker, ca_key_file)
    if not (broker.cert_file and broker.key_file):
        raise InputError("the hub file's broker has no cert_file and key_file; name where they are to be written")
    for path in ca_file, ca_key_file, broker.cert_file, broker.key_file:
        if path.exists():
            raise InputError(f"{path}: already exists; a fleet is made once, so remove its files only to start again")
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name("Spanward fleet")
    only_signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    builder = _builder(name, key, _AUTHORITY_DAYS, is_authority=True).add_extension(only_signs_certificates, True)
    authority = builder.issuer_name(name).sign(key, hashes.SHA256())
    with new_folder(out) as draft:
        write_key(ca_key_file, key)
        for path in ca_file, draft / "ca.pem":
            write_atomically(path, authority.public_bytes(Encoding.PEM))
        _issue(
            authority, key, "spanward:broker", draft / "broker.pem", draft / "broker.key", {broker.host, public_host}
        )
        _issue(authority, key, HUB_NAME, broker.cert_file, broker.key_file)


def enrol_gateway(settings: HubSettings, site: str, url: str, out: Path, ca_key_file: Path | None) -> str:
    """Returns the lines for the site file, which are also in the folder."""
    if not NAME.fullmatch(site) or len(site.encode()) > 64:
        raise InputError(f"{site!r} cannot name a site; use up to 64 letters, digits, dots, dashes and underscores")
    ca_file, ca_key_file = _authority_files(settings.broker, ca_key_file)
    authority, key = _read_authority(ca_file, ca_key_file)
    uplink = {"url": url, "ca_file": "ca.pem", "cert_file": f"{site}.pem", "key_file": f"{site}.key"}
    if site == "ca":
        uplink["ca_file"] = "authority.pem"
    sections: dict[str, object] = {"uplink": uplink | ({} if settings.broker.speaks_5 else {"version": "3.1.1"})}
    if settings.signing_key_file:
        sections["remote"] = {"keys": [public_text(read_key(settings.signing_key_file))]}
    lines = f"# For the file that says `site: {site}`.\n{yaml.safe_dump(sections, sort_keys=False, allow_unicode=True)}"
    with new_folder(out) as draft:
        (draft / uplink["ca_file"]).write_bytes(ca_file.read_bytes())
        (draft / "uplink.yaml").write_text(lines, "utf-8")
        _issue(authority, key, site, draft / uplink["cert_file"], draft / uplink["key_file"])
    return lines


def _authority_files(broker: Broker, key_file: Path | None) -> tuple[Path, Path]:
    if not broker.ca_file:
        raise InputError("the hub file's broker has no ca_file; use mqtts://, and name the fleet's authority there")
    return broker.ca_file, key_file or broker.ca_file.with_suffix(".key")


def _read_authority(ca_file: Path, key_file: Path) -> tuple[x509.Certificate, _Key]:
    try:
        certificates = x509.load_pem_x509_certificates(ca_file.read_bytes())
        key = load_pem_private_key(key_file.read_bytes(), None)
    except OSError as error:
        remedy = "name the authority's key with --ca-key, or make an authority with --fleet"
        raise InputError(f"{error.filename}: {error.strerror}; {remedy}") from None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise InputError(f"{ca_file} and {key_file} must be a PEM certificate and its unencrypted key") from None
    for certificate in certificates:
        if isinstance(key, _Key) and certificate.public_key() == key.public_key():
            return certificate, key
    raise InputError(f"{key_file} is not the EC or RSA key of an authority in {ca_file}; name that with --ca-key")


def _issue(
    authority: x509.Certificate, authority_key: _Key, name: str, path: Path, key_path: Path, hosts: Collection[str] = ()
) -> None:
    """For the server of these `hosts` or, with none, for a client, which then cannot pose as the broker."""
    key = ec.generate_private_key(ec.SECP256R1())
    use = ExtendedKeyUsageOID.SERVER_AUTH if hosts else ExtendedKeyUsageOID.CLIENT_AUTH
    builder = _builder(_name(name), key, _CERTIFICATE_DAYS, is_authority=False).issuer_name(authority.subject)
    builder = builder.add_extension(x509.ExtendedKeyUsage([use]), False)
    builder = builder.add_extension(
        x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()), False
    )
    if hosts:
        builder = builder.add_extension(x509.SubjectAlternativeName(map(_host_name, sorted(hosts))), False)
    write_key(key_path, key)
    write_atomically(path, builder.sign(authority_key, hashes.SHA256()).public_bytes(Encoding.PEM))


def _builder(subject: x509.Name, key: _Key, days: int, is_authority: bool) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(_VALID_FROM)
        .not_valid_after(datetime.now(UTC) + timedelta(days))
        .add_extension(x509.BasicConstraints(is_authority, None), True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())
