"""Who this agent is to its brokers: the name of its sessions, and the certificate of its uplink."""

import secrets
from contextlib import suppress
from pathlib import Path

import msgspec

from edge_agent.site import Site
from edge_agent.storage.state_folder import StateFolder
from firmware_bridge.atomic import write_atomically
from firmware_bridge.errors import InputError
from firmware_bridge.links.broker import Broker


def session_name(site: Site, resumes: bool) -> str:
    """Another instance of the site, even one with a copy of this state folder, must not take over its sessions.

    One that `resumes` a store from before sessions had names of their own keeps the site's, and so its broker's queue.
    """
    file, place = StateFolder(site.state_dir).session, str(site.state_dir.resolve())
    with suppress(OSError, ValueError, msgspec.DecodeError):
        name, own_place = msgspec.json.decode(file.read_bytes(), type=tuple[str, str])
        if own_place == place:
            return name
    name = site.site if resumes and not file.exists() else f"{site.site}-{secrets.token_hex(3)}"
    write_atomically(file, msgspec.json.encode((name, place)))
    return name


def uplink_of(site: Site) -> Broker | None:
    """With a renewed certificate, if that outlasts the site file's and fits its key."""
    if site.uplink and (renewed := StateFolder(site.state_dir).certificate).exists():
        with suppress(InputError):
            return _renewed(site.uplink, renewed)
    return site.uplink


def renew_certificate(site: Site, chain: str) -> None:
    """The service cannot write beside its site file, so the certificate goes into the state folder."""
    if not (uplink := uplink_of(site)) or not uplink.cert_file:
        raise InputError("the uplink has no certificate to renew; enrol the gateway")
    file = StateFolder(site.state_dir).certificate
    write_atomically(draft := file.with_suffix(".new"), chain.encode())
    try:
        _renewed(uplink, draft)
        write_atomically(file, chain.encode())
    finally:
        draft.unlink()


def _renewed(uplink: Broker, cert_file: Path) -> Broker:
    key_file = uplink.key_file or (None if uplink.key_credential else uplink.cert_file)
    if not uplink.cert_file:
        raise InputError("the uplink has no certificate")
    renewed = msgspec.structs.replace(uplink, cert_file=cert_file, key_file=key_file)
    renewed.tls_context()
    if renewed.certificate_expiry()[cert_file] < uplink.certificate_expiry()[uplink.cert_file]:
        raise InputError("the new certificate ends before the one in use; renew the authority first")
    return renewed
