"""Ed25519 signatures on commands."""

import base64
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key

from edge_agent.remote.messages import Command, Signed
from firmware_bridge.atomic import drafting
from firmware_bridge.errors import InputError

# Signed with every command, so that nothing else that the key has signed can pass for one.
_CONTEXT = b"spanward command 1\n"
_PREFIX = "ed25519:"


def read_key(path: Path) -> Ed25519PrivateKey:
    try:
        key = load_pem_private_key(path.read_bytes(), None)
    except OSError as error:
        remedy = "check signing_key_file, and that you may read it; `spanward key new` makes a key"
        raise InputError(f"{path}: {error.strerror}; {remedy}") from None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError(f"{path} is not an unencrypted Ed25519 key; make one with `spanward key new`")
    return key


def write_key(path: Path, key: PrivateKeyTypes) -> None:
    """Only its owner may read it, and it never replaces another."""
    if path.exists():
        raise InputError(f"{path}: already exists; choose another name, since whatever trusts that key would be lost")
    with drafting(path) as draft:
        draft.touch(0o600)
        draft.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))


def public_text(key: Ed25519PrivateKey) -> str:
    """As a site file lists it."""
    return _PREFIX + base64.urlsafe_b64encode(key.public_key().public_bytes_raw()).decode().rstrip("=")


def sign(command: Command, key: Ed25519PrivateKey) -> Signed:
    encoded = msgspec.json.encode(command)
    return Signed(msgspec.Raw(encoded), key.sign(_CONTEXT + encoded))


def signer(signed: Signed, keys: Iterable[str]) -> str | None:
    """Which of these public keys signed it."""
    for text in keys:
        key = Ed25519PublicKey.from_public_bytes(base64.urlsafe_b64decode(text.removeprefix(_PREFIX) + "="))
        with suppress(InvalidSignature):
            key.verify(signed.signature, _CONTEXT + bytes(signed.command))
            return text
    return None
