"""`collect` and `clean`."""

import click

from bpfkit.cli.output import dry_run_option, note, shown_path
from bpfkit.cli.target import Target, on_hosts, patience_option, run_argument
from bpfkit.cli.terminal import Terminal, print_replies
from bpfkit.common.format import counted, format_size
from bpfkit.protocol.files import Fetched
from bpfkit.protocol.hosts import Outcome


@click.command()
@on_hosts
@patience_option
@dry_run_option
@run_argument
@click.option("--tar", is_flag=True, help="Also write the run as one .tar.zst archive.")
@click.option("--include", multiple=True, metavar="PATTERN", help="Only files that match.")
@click.option("--exclude", multiple=True, metavar="PATTERN", help="No files that match.")
def collect(
    target: Target,
    name: str | None,
    tar: bool,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    dry_run: bool,
    as_json: bool,
) -> int:
    """Bring a run's traces and logs back, also while it runs."""
    from bpfkit.config.job import Collect
    from bpfkit.runs.collect import patterns_of, write_archive
    from bpfkit.runs.lifecycle import collect_and_record

    run, cluster = target.run(name)
    patterns = Collect(include=include, exclude=exclude) if include or exclude else patterns_of(run)
    with cluster:
        fetched = collect_and_record(cluster, run, patterns, Terminal(), dry_run=dry_run)
    archive = write_archive(run) if tar and not dry_run and not fetched.failed else None

    def describe(host: Fetched) -> str:
        amount = f"{counted(host['files'], 'file')}, {format_size(host['bytes'])}"
        return f"{'would fetch' if dry_run else 'fetched'} {amount}" if host["files"] else "nothing new"

    code = print_replies(
        fetched, describe, as_json=as_json, run=run.id, path=str(run.path), archive=archive and str(archive)
    )
    if not as_json and not dry_run:
        note(
            f"The files are in {shown_path(run.path)}" + (f" and in {shown_path(archive)}" if archive else "")
        )
    return code


@click.command()
@on_hosts
@dry_run_option
@run_argument
@click.option("--force", is_flag=True, help="Also remove files that have not been collected.")
def clean(target: Target, name: str | None, force: bool, dry_run: bool, as_json: bool) -> int:
    """Remove a collected run's files from the hosts."""
    from bpfkit.runs import collect as collecting
    from bpfkit.runs import ownership

    run, cluster = target.run(name)
    with cluster:
        cleaned = collecting.clean(cluster, run, force=force, dry_run=dry_run)
        unchanged = cluster.subset(name for name, host in cleaned.ok.items() if not host["changed"])
        ownership.refuse_a_colleagues(run, unchanged.probe().ok)

    def describe(host: Outcome) -> str:
        return f"removed run {run.id}" if host["changed"] else "nothing to remove"

    return print_replies(cleaned, describe, as_json=as_json, dry_run=dry_run, run=run.id)
