"""`exec` and `shell`."""

import sys
from typing import TYPE_CHECKING, Any

import click

from bpfkit.cli.output import dry_run_option, note, print_json
from bpfkit.cli.target import Target, complete_runs, force_option, on_hosts, parse_seconds
from bpfkit.cli.terminal import Terminal, conclude, print_commands, report_failures
from bpfkit.errors import InputError, fold

if TYPE_CHECKING:
    from bpfkit.remote.replies import Replies

Json = dict[str, Any]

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
    from bpfkit.admin.shell import execute

    if stream and as_json:
        raise InputError("--stream prints lines, not JSON; leave one of the two out")
    run, cluster = (None, target.cluster(target.project())) if name is None else target.run(name or None)
    with cluster:
        request = {"run": run and run.id, "sudo": sudo, "timeout_s": timeout, "dry_run": dry_run}
        replies = execute(cluster, command, request, _print_lines if stream else None)
    if as_json or dry_run:
        code = conclude(replies, str, as_json=as_json, dry_run=dry_run)
    else:
        _print_folded(replies)
        code = report_failures(replies)
    return code or int(any(reply.get("exit_code") for reply in replies.ok.values()))


def _print_lines(host: str, stream: str, text: str) -> None:
    label = click.style(f"{host} | ", dim=True)
    click.echo("".join(f"{label}{line}\n" for line in text.splitlines()), nl=False, err=stream == "stderr")


def _print_folded(replies: "Replies[Json]") -> None:
    """A lone host's output gets no heading, so that it can be piped."""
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
        note(f"{click.style('error:', fg='red', bold=True)} {line}")


@click.command()
@on_hosts
@dry_run_option
@run_option
@click.option("--runtime", metavar="docker|process", help="In a container, or as a plain process.")
@click.option("--image", metavar="IMAGE", help="The image to open it in.")
@click.option("-v", "--mount", "mounts", multiple=True, metavar="SRC[:DST][:ro]", help="A folder to mount.")
@click.option("-e", "--env", multiple=True, metavar="NAME=VALUE", help="A variable to set.")
@click.option("--workdir", metavar="DIR", help="A folder to send to the host and start in.")
@click.option("--gpus", metavar="LIST", help="Such as 0,1 or 0-3, all or none.")
@force_option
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
    from bpfkit.admin.shell import Shell, one_host

    if name is not None and any(flags.values()):
        raise InputError("a run keeps the image, mounts and GPUs that it started with; leave those flags out")
    project = target.project(flags)
    run, cluster = (None, target.cluster(project)) if name is None else target.run(name or None)
    with cluster:
        opening = Shell(one_host(cluster, host), has_terminal=sys.stdin.isatty(), dry_run=dry_run)
        plan = opening.in_run(run) if run else opening.in_job(project, Terminal(), force=force)
        if not dry_run:
            Terminal().relay({opening.host.name: plan})
            plan["exit_code"] = opening.enter(plan, output=sys.stderr if as_json else None)
    if as_json:
        print_json({"host": opening.host.name, **{key: plan.get(key) for key in ("commands", "exit_code")}})
    elif dry_run:
        print_commands({opening.host.name: plan})
    return int(plan.get("exit_code", 0))
