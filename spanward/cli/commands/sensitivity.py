import json
from pathlib import Path

import click


@click.command()
@click.argument("site_file", metavar="SITE.yaml", type=Path)
@click.option("--model", type=Path, help="Model folder.  [default: the site file's]")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--plot", type=Path, metavar="FILE", help="Also draw it into a .png, .svg or .pdf file.")
def command(site_file: Path, model: Path | None, as_json: bool, plot: Path | None) -> None:
    """Show the least loss of stiffness that would alarm at each place, and where one more node would help most.

    The site file must give the structure and the nodes' positions.
    """
    import spanward

    found = spanward.sensitivity(spanward.load_site(site_file), model)
    if plot:
        found.plot(plot)
    click.echo(json.dumps(found.to_dict(), indent=2) if as_json else found)
