"""Certificates for a fleet's broker, hub and gateways, from an authority of its own."""

import ipaddress
import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import sqlalchemy as sql
import yaml
from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from edge_agent.admin.copies import new_folder
from edge_agent.remote.signing import public_text, read_key, write_key
from firmware_bridge.atomic import write_atomically
from firmware_bridge.errors import InputError
from firmware_bridge.links.broker import Broker
from spanward.archive.arrival import NAME
from spanward.archive.filing import editing
from spanward.archive.schema import cause, open_archive
from spanward.archive.times import now_ms
from spanward.hub.settings import HubSettings

HUB_NAME = "spanward:hub"  # as in configs/mosquitto.acl
_BROKER_NAME = "spanward:broker"
_AUTHORITY_DAYS, _CERTIFICATE_DAYS = 7300, 1825
# A gateway with no clock battery starts in 1970, and must still be able to connect and say so.
_VALID_FROM = datetime(1970, 1, 1, tzinfo=UTC)
_Key = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


@dataclass(frozen=True)
class _Authority:
    certificate: x509.Certificate
    key: _Key
    intermediates: tuple[x509.Certificate, ...] = ()  # from this one up to the root, which a peer may know alone

    def issue(
        self, name: str, public_key: CertificatePublicKeyTypes, hosts: Collection[x509.GeneralName] = ()
    ) -> bytes:
        """For the server of these `hosts` or, with none, for a client, which then cannot pose as the broker."""
        own = self.certificate
        use = ExtendedKeyUsageOID.SERVER_AUTH if hosts else ExtendedKeyUsageOID.CLIENT_AUTH
        builder = _builder(_name(name), public_key, _CERTIFICATE_DAYS, is_authority=False).issuer_name(own.subject)
        builder = builder.add_extension(x509.ExtendedKeyUsage([use]), False)
        # RFC 5280 4.2.1.2: it must be the issuer's own identifier, however that was made.
        with suppress(x509.ExtensionNotFound):
            identifier = own.extensions.get_extension_for_class(x509.SubjectKeyIdentifier).value
            builder = builder.add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(identifier), False
            )
        if hosts:
            builder = builder.add_extension(x509.SubjectAlternativeName(hosts), False)
        chain = builder.sign(self.key, hashes.SHA256()), *self.intermediates
        return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in chain)

    def issue_with_key(self, name: str, path: Path, key_path: Path, hosts: Collection[str] = ()) -> None:
        write_key(key_path, key := ec.generate_private_key(ec.SECP256R1()))
        write_atomically(path, self.issue(name, key.public_key(), [*map(_host_name, sorted(hosts))]))

    def renew(self, name: str, pem: bytes) -> bytes:
        """For the same key, which therefore never travels."""
        try:
            old = x509.load_pem_x509_certificate(pem)
            old.verify_directly_issued_by(self.certificate)
        except (ValueError, TypeError, InvalidSignature):
            raise InputError(f"the certificate of {name} is not from this authority; enrol it anew") from None
        if old.subject != _name(name):
            raise InputError(f"that certificate is for {old.subject.rfc4514_string()}, and not {name}; enrol it anew")
        return self.issue(name, old.public_key())


def enrol_fleet(broker: Broker, public_host: str, out: Path, ca_key_file: Path | None) -> None:
    """Writes the authority and the hub's files where the hub file names them, and the broker's into `out`."""
    ca_file, ca_key_file = _authority_files(broker, ca_key_file)
    cert_file, key_file = _hub_files(broker)
    for path in ca_file, ca_key_file, cert_file, key_file:
        if path.exists():
            raise InputError(f"{path}: already exists; a fleet is made once, and --renew gives new certificates")
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name("Spanward fleet")
    only_signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    builder = _builder(name, key.public_key(), _AUTHORITY_DAYS, is_authority=True)
    builder = builder.add_extension(only_signs_certificates, True)
    authority = _Authority(builder.issuer_name(name).sign(key, hashes.SHA256()), key)
    with new_folder(out) as draft:
        write_key(ca_key_file, key)
        for path in ca_file, draft / "ca.pem":
            write_atomically(path, authority.certificate.public_bytes(Encoding.PEM))
        authority.issue_with_key(_BROKER_NAME, draft / "broker.pem", draft / "broker.key", {broker.host, public_host})
        authority.issue_with_key(HUB_NAME, cert_file, key_file)


def renew_fleet(broker: Broker, public_host: str, out: Path, ca_key_file: Path | None) -> None:
    """From the same authority, so no gateway needs a visit. The hub's certificate is replaced where it is."""
    authority, (cert_file, key_file) = _read_authority(broker, ca_key_file), _hub_files(broker)
    assert broker.ca_file
    with new_folder(out) as draft:
        (draft / "ca.pem").write_bytes(broker.ca_file.read_bytes())
        authority.issue_with_key(_BROKER_NAME, draft / "broker.pem", draft / "broker.key", {broker.host, public_host})
        if key_file.exists():
            renewed = authority.renew(HUB_NAME, cert_file.read_bytes())
            cert_file.write_bytes(renewed)  # which keeps its owner and mode
        else:
            authority.issue_with_key(HUB_NAME, cert_file, key_file)


def renewed_certificate(broker: Broker, site: str, pem: str | None, ca_key_file: Path | None) -> str:
    if not pem:
        raise InputError(f"{site} has not shown the hub a certificate; upgrade Spanward there, or enrol it anew")
    return _read_authority(broker, ca_key_file).renew(site, pem.encode()).decode()


def enrol_gateway(settings: HubSettings, site: str, url: str, out: Path, ca_key_file: Path | None) -> str:
    """Returns the lines for the site file, which are also in the folder."""
    if not NAME.fullmatch(site) or len(site.encode()) > 64:
        raise InputError(f"{site!r} cannot name a site; use up to 64 letters, digits, dots, dashes and underscores")
    ca_file, _ = _authority_files(settings.broker, ca_key_file)
    authority = _read_authority(settings.broker, ca_key_file)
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
        authority.issue_with_key(site, draft / uplink["cert_file"], draft / uplink["key_file"])
    return lines


def expect(place: Path | str, site: str) -> None:
    """Lists the site in the hub's database, where its silence counts from now."""
    is_new = isinstance(place, Path) and not place.exists()
    engine = open_archive(place, create=True)
    try:
        with engine.begin() as database, editing(database, [site], now_ms()):
            pass
    except sql.exc.SQLAlchemyError as error:
        raise InputError(f"the hub's database failed: {cause(error)}") from None
    finally:
        engine.dispose()
    if is_new and isinstance(place, Path) and os.geteuid() == 0:  # the hub runs as the folder's owner
        os.chown(place, place.parent.stat().st_uid, place.parent.stat().st_gid)


def _authority_files(broker: Broker, key_file: Path | None) -> tuple[Path, Path]:
    if not broker.ca_file:
        raise InputError("the hub file's broker has no ca_file; use mqtts://, and name the fleet's authority there")
    return broker.ca_file, key_file or broker.ca_file.with_suffix(".key")


def _hub_files(broker: Broker) -> tuple[Path, Path]:
    if not (broker.cert_file and broker.key_file):
        raise InputError("the hub file's broker has no cert_file and key_file; name where they are to be written")
    return broker.cert_file, broker.key_file


def _read_authority(broker: Broker, key_file: Path | None) -> _Authority:
    ca_file, key_file = _authority_files(broker, key_file)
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
            issuers, chain = {each.subject: each for each in certificates}, [certificate]
            while (issuer := issuers.get(chain[-1].issuer)) and issuer not in chain:
                chain.append(issuer)
            return _Authority(certificate, key, tuple(each for each in chain if each.issuer != each.subject))
    raise InputError(f"{key_file} is not the EC or RSA key of an authority in {ca_file}; name that with --ca-key")


def _builder(
    subject: x509.Name, public_key: CertificatePublicKeyTypes, days: int, is_authority: bool
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(public_key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(_VALID_FROM)
        .not_valid_after(datetime.now(UTC) + timedelta(days))
        .add_extension(x509.BasicConstraints(is_authority, None), True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public_key), False)
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())
