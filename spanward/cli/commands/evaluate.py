from functools import partial
from itertools import permutations
from pathlib import Path
from typing import TYPE_CHECKING

import click

from spanward.cli.reading import reading_options

if TYPE_CHECKING:
    from firmware_bridge.recordings.table import ReadOptions

_recordings = partial(click.option, type=click.Path(exists=True, path_type=Path), multiple=True, metavar="RECORDING")


@click.command()
@click.argument("site_file", metavar="SITE.yaml", type=Path)
@_recordings("--healthy", required=True, help="May be repeated; together they are the healthy set.")
@_recordings("--changed", required=True, help="May be repeated; each is judged on its own.")
@_recordings("--baseline", help="To train on.  [default: the first two thirds of the healthy set]")
@click.option("--model", type=Path, metavar="MODEL", help="Judge this model, instead of training one in each band.")
@click.option("--group", help="Which group, if the site has several.")
@click.option("--out", required=True, type=Path, metavar="DIR", help="A new folder for the figures and summary.json.")
@click.option("--seed", default=0, type=click.IntRange(0), show_default=True, help="Of the training.")
@reading_options
def command(
    site_file: Path,
    healthy: tuple[Path, ...],
    changed: tuple[Path, ...],
    baseline: tuple[Path, ...],
    model: Path | None,
    group: str | None,
    out: Path,
    seed: int,
    reading: "ReadOptions",
) -> None:
    """Measure how well the indices tell changed recordings from healthy ones, and recommend a band."""
    from edge_agent.recorded import read_batches
    from edge_agent.site import load_site
    from edge_agent.storage.model_folder import load_model
    from firmware_bridge.errors import InputError
    from trainer.evaluation.assessment import assess_bands, assess_model
    from trainer.output_folder import claim_folder

    site = load_site(site_file)
    groups = list(site.group_nodes)
    if group is None and len(groups) == 1:
        group = groups[0]
    if group not in groups:
        raise InputError(f"{site_file}: choose one of its groups with --group: {', '.join(groups)}")
    if model and baseline:
        raise InputError("--model is already trained, so --baseline has no effect; leave one of them out")
    _refuse_repeats([*baseline, *healthy, *changed])

    sound = partial(read_batches, site, healthy, reading)
    named = zip(_short_names(changed), changed, strict=True)
    others = {name: partial(read_batches, site, [path], reading) for name, path in named}
    claim_folder(out)
    if model:
        assessment = assess_model(site, group, load_model(model, site), sound, others)
    else:
        training = partial(read_batches, site, baseline, reading) if baseline else None
        assessment = assess_bands(
            site, group, training, sound, others, seed, lambda band: click.echo(f"Trying the {band} band", err=True)
        )
    assessment.save(out)
    click.echo(f"{assessment}\nThe figures and summary.json are in {out}.")


def _short_names(paths: tuple[Path, ...]) -> list[str]:
    names = [path.resolve().name for path in paths]
    return names if len(set(names)) == len(names) else [str(path) for path in paths]


def _refuse_repeats(paths: list[Path]) -> None:
    from firmware_bridge.errors import InputError

    for path, other in permutations(paths, 2):
        if path.resolve().is_relative_to(other.resolve()):
            raise InputError(f"{path} is given twice, also as {other}; a fair test needs distinct recordings")
