"""`exec` and `shell`."""

import sys
from typing import TYPE_CHECKING, Any

import click

from bpfkit.cli.job_options import job_flags
from bpfkit.cli.output import dry_run_option, note_error, print_json
from bpfkit.cli.target import Target, complete_runs, on_hosts, parse_seconds
from bpfkit.cli.terminal import Terminal, print_commands, print_replies, report_failures
from bpfkit.errors import InputError, fold

if TYPE_CHECKING:
    from bpfkit.admin.execute import Finished
    from bpfkit.remote.replies import Replies


_LATEST = ""
run_option = click.option(
    "--run",
    "name",
    is_flag=False,
    flag_value=_LATEST,
    metavar="[RUN]",
    shell_complete=complete_runs,
    help="Inside a running run: by default the latest.",
)


@click.command("exec", context_settings={"allow_interspersed_args": False})
@on_hosts
@dry_run_option
@run_option
@click.option("--sudo", is_flag=True, help="As root.")
@click.option("--timeout", callback=parse_seconds, metavar="TIME", help="Kill it after this long, as in 30s.")
@click.option("--stream", is_flag=True, help="Print lines as they come, each with its host, and fold none.")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- CMD")
def exec_(
    target: Target,
    name: str | None,
    command: tuple[str, ...],
    sudo: bool,
    timeout: float | None,
    stream: bool,
    dry_run: bool,
    as_json: bool,
) -> int:
    """Run a command on all hosts, and fold equal output.

    Several words reach the hosts as they are. A single word is read by sh, as in 'ps ax | grep train'.
    """
    from bpfkit.admin.execute import execute

    if stream and as_json:
        raise InputError("--stream prints lines, not JSON; leave one of the two out")
    run, cluster = (None, target.cluster(target.project())) if name is None else target.run(name or None)
    with cluster:
        replies = execute(
            cluster,
            command,
            run=run.id if run else None,
            sudo=sudo,
            timeout_s=timeout,
            dry_run=dry_run,
            on_lines=_print_lines if stream else None,
        )
    if as_json or dry_run:
        code = print_replies(replies, str, as_json=as_json, dry_run=dry_run)
    else:
        _print_folded(replies)
        code = report_failures(replies)
    return code or int(any(reply.get("exit_code") for reply in replies.ok.values()))


def _print_lines(host: str, stream: str, text: str) -> None:
    label = click.style(f"{host} | ", dim=True)
    click.echo("".join(f"{label}{line}\n" for line in text.splitlines()), nl=False, err=stream == "stderr")


def _print_folded(replies: "Replies[Finished]") -> None:
    """Print equal output once. A lone host's gets no heading, so that it can be piped."""
    is_lone = len(replies.ok) + len(replies.failed) == 1
    hosts_by_output: dict[tuple[str, str], list[str]] = {}
    for host, reply in replies.ok.items():
        hosts_by_output.setdefault((reply["stdout"], reply["stderr"]), []).append(host)
    for (out, err), hosts in hosts_by_output.items():
        if (out or err) and not is_lone:
            click.secho(f"--- {', '.join(hosts)} ---", bold=True)
        for text, is_error in ((out, False), (err, True)):
            click.echo(text, nl=bool(text) and not text.endswith("\n") and not is_lone, err=is_error)
    failed = {host: reply for host, reply in replies.ok.items() if reply["exit_code"]}
    for line in fold((host, r["cut_short"] or f"exit code {r['exit_code']}") for host, r in failed.items()):
        note_error(line)


@click.command()
@on_hosts
@dry_run_option
@run_option
@job_flags("runtime", "image", "mounts", "env", "workdir", "gpus", "force")
@click.argument("host", required=False)
def shell(
    target: Target,
    host: str | None,
    name: str | None,
    force: bool,
    dry_run: bool,
    as_json: bool,
    **flags: Any,
) -> int:
    """Open a shell in the job's image on a host: by default the first.

    It has the job's user, mounts, variables, GPUs and code. With --run it joins a run that is under way.
    """
    from bpfkit.admin.shell import Shell

    if name is not None and any(flags.values()):
        raise InputError("a run keeps the image, mounts and GPUs that it started with; leave those flags out")
    project = target.project(flags)
    run, cluster = (None, target.cluster(project)) if name is None else target.run(name or None)
    with cluster:
        opening = Shell(cluster.one_host(host), has_terminal=sys.stdin.isatty(), dry_run=dry_run)
        prepared = opening.in_run(run) if run else opening.in_job(project, Terminal(), force=force)
        exit_code = None
        if not dry_run:
            Terminal().relay({opening.host.name: prepared})
            exit_code = opening.enter(prepared, output=sys.stderr if as_json else None)
    if as_json:
        print_json({"host": opening.host.name, "commands": prepared["commands"], "exit_code": exit_code})
    elif dry_run:
        print_commands({opening.host.name: prepared})
    return exit_code or 0
