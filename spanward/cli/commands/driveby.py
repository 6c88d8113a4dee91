from pathlib import Path
from typing import TYPE_CHECKING

import click

from spanward.cli.reading import reading_options

if TYPE_CHECKING:
    from firmware_bridge.recordings.table import ReadOptions

_route_file = click.argument("route_file", metavar="ROUTE.yaml", type=Path)
_logs = click.argument("logs", metavar="LOG...", type=Path, nargs=-1, required=True)
_seed = click.option("--seed", type=click.IntRange(0), default=0, help="The same seed gives the same result.")


@click.group()
def command() -> None:
    """Watch a bridge from a vehicle that crosses it (experimental)."""


@command.command()
@click.option("--out", type=Path, required=True, metavar="DIR", help="A new folder.")
@_seed
def simulate(out: Path, seed: int) -> None:
    """Write a route file and simulated logs to try."""
    from trainer.driveby.trips import write_example
    from trainer.output_folder import claim_folder

    claim_folder(out)
    write_example(out, seed)
    click.echo(f"{out} holds route.yaml, and simulated logs in healthy, later and cracked.")


@command.command()
@_route_file
@_logs
@click.option("--out", type=Path, required=True, metavar="MODEL", help="Folder to write the model to.")
@_seed
@click.option("--replace", is_flag=True, help="Replace the model in MODEL, which is kept as MODEL.previous.")
@reading_options
def train(
    route_file: Path, logs: tuple[Path, ...], out: Path, seed: int, replace: bool, reading: "ReadOptions"
) -> None:
    """Learn the healthy bridge from logs, and say what change would be detected."""
    from edge_agent.storage.model_folder import check_destination
    from trainer.driveby import training
    from trainer.driveby.crossings import cut_crossings
    from trainer.driveby.logs import read_logs
    from trainer.driveby.route import load_route

    route = load_route(route_file)
    check_destination(out, replace)
    learnt = training.train(route, cut_crossings(route, read_logs(route, logs, reading)), seed)
    learnt.save(out)
    click.echo(f"{learnt}\nThe model is in {out}.")


@command.command()
@_route_file
@_logs
@click.option("--model", type=Path, required=True, metavar="MODEL", help="The folder that train wrote.")
@click.option("--publish", is_flag=True, help="Also send the results to the route file's uplink.")
@reading_options
def score(route_file: Path, logs: tuple[Path, ...], model: Path, publish: bool, reading: "ReadOptions") -> None:
    """Print a result for each crossing, as JSON Lines."""
    import msgspec

    from trainer.driveby import scoring, upstream
    from trainer.driveby.crossings import cut_crossings
    from trainer.driveby.logs import read_logs
    from trainer.driveby.model import load_model
    from trainer.driveby.route import load_route

    route = load_route(route_file)
    broker = upstream.broker_of(route, route_file) if publish else None
    learnt = load_model(model, route)
    crossings = cut_crossings(route, read_logs(route, logs, reading))
    results = scoring.score(learnt, crossings)
    for crossing, result in zip(crossings, results, strict=True):
        click.echo(msgspec.json.encode(result))
        click.echo(scoring.told(crossing, result), err=True)
    if broker:
        upstream.publish(broker, results)
