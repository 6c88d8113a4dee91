from pathlib import Path

import click


@click.group()
def command() -> None:
    """Make a key that signs commands to gateways."""


@command.command()
@click.option("--out", type=Path, required=True, metavar="FILE", help="For `signing_key_file` in the hub file.")
def new(out: Path) -> None:
    """Write a signing key, and print its public half, which goes under `remote.keys` in each site file."""
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    from edge_agent.remote.signing import public_text, write_key

    write_key(out, key := Ed25519PrivateKey.generate())
    click.echo(public_text(key))


@command.command()
@click.argument("key_file", metavar="FILE", type=Path)
def show(key_file: Path) -> None:
    """Print the public half of a signing key again."""
    from edge_agent.remote.signing import public_text, read_key

    click.echo(public_text(read_key(key_file)))
