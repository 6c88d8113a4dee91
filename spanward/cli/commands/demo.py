import shlex
import sys
from pathlib import Path

import click


@click.command()
@click.option("--out", type=Path, default="demo", show_default=True, metavar="DIR", help="Folder for its files.")
@click.option("--speed", type=click.FloatRange(10, 200), default=60, show_default=True, help="Times real time.")
@click.pass_context
def command(context: click.Context, out: Path, speed: float) -> None:
    """Run the whole system on this computer, with no hardware."""
    from spanward.cli.commands import serve
    from spanward.cli.progress import stage_bars
    from trainer.demo.show import run_demo

    run_demo(out, speed, click.echo, stage_bars)
    site_file = str(out / "site.yaml")
    program = "spanward" if Path(sys.argv[0]).name != "spanward" else sys.argv[0]
    click.echo(f"   To see it on the dashboard: {shlex.join([program, 'serve', site_file])}")
    if sys.stdin.isatty() and sys.stdout.isatty() and click.confirm("   Start the dashboard now?"):
        serve.command.main([site_file], prog_name=f"{context.find_root().info_name} serve")
