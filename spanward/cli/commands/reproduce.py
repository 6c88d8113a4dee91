import importlib
import logging
from pathlib import Path

import click


@click.command()
@click.argument("experiment", type=click.Choice(["onbridge", "field", "driveby"]))
@click.option("--out", required=True, type=Path, metavar="DIR", help="A new folder for the figures and summary.json.")
@click.option("--seed", default=0, type=click.IntRange(0), show_default=True, help="Of profile, traffic and noise.")
def command(experiment: str, out: Path, seed: int) -> None:
    """Repeat a paper's experiment on simulated data, in a few minutes.

    \b
    onbridge  case study I of Neves et al. (2021)
    field     their case study II, with injected damage
    driveby   Malekjafarian et al. (2019)
    """
    from trainer.output_folder import claim_folder

    run = importlib.import_module(f"trainer.reproduce.{experiment}").run
    claim_folder(out)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("trainer.reproduce").setLevel(logging.INFO)
    click.echo(f"{run(out, seed)}\nThe figures and summary.json are in {out}.")
