"""`export`: a sweep as a folder for a reviewer."""

from pathlib import Path

import click

from bpfkit.cli.output import json_option, note, print_json
from bpfkit.cli.report import baseline_option, until_option
from bpfkit.common.format import counted, first_few


@click.command()
@click.argument("sweep")
@click.argument("folder", type=Path)
@baseline_option
@until_option
@json_option
def export(sweep: str, folder: Path, baseline: tuple[str, ...], until: str | None, as_json: bool) -> None:
    """Write a sweep's code, settings, results and figures for a reviewer.

    FOLDER gets no secret, and none of your home's, user's or hosts' names. Its redraw.py draws the figures
    without bpfkit, and `bpfkit sweep --from FOLDER` runs the sweep again.
    """
    from bpfkit.artifacts import export as exporting
    from bpfkit.artifacts.manifest import CODE

    names = exporting.export(sweep, folder, baseline, until, lambda text: note(f"note: {text}"))
    if as_json:
        print_json({"path": str(folder.expanduser().absolute()), "files": names})
        return
    code = [name.removeprefix(f"{CODE}/") for name in names if name.startswith(f"{CODE}/")]
    click.echo(f"Wrote {counted(len(names), 'file')} into {folder}. See its README.md.")
    click.echo(f"The code: {first_few(code, 20) or 'none, since the command names no file of the project'}")
