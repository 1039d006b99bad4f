"""`init`, `doctor`, `authorize` and `completion`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bpfkit.cli.job_options import job_flags
from bpfkit.cli.output import dry_run_option, json_option, note, print_json, print_table
from bpfkit.cli.target import Target, emulate_option, interface_option, on_hosts, parse_seconds
from bpfkit.cli.terminal import Terminal, print_replies
from bpfkit.common.format import plural
from bpfkit.errors import InputError

if TYPE_CHECKING:
    from bpfkit.admin.findings import Finding
    from bpfkit.remote.authorize.authorization import KeyOutcome

SHELLS = ("bash", "zsh", "fish")


@click.command()
@click.option("-i", "--inventory", metavar="FILE", help="An inventory or a hostfile, for `hosts:`.")
@click.option("-H", "--hosts", metavar="HOSTS", help="Names, ssh aliases or a range such as gpu[1-4].")
@click.option("--image", metavar="IMAGE", help="The image to run in.")
@click.option("--force", is_flag=True, help="Replace a bpfkit.yml that is there.")
@dry_run_option
@json_option
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- CMD]")
def init(
    inventory: str | None,
    hosts: str | None,
    image: str | None,
    command: tuple[str, ...],
    force: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Write a commented bpfkit.yml in this folder."""
    from bpfkit.admin.init import draft_project
    from bpfkit.storage import write_atomically

    path, text = draft_project(inventory, hosts, image, command, replace=force)
    if not dry_run:
        write_atomically(path, text)
    if as_json:
        print_json({"path": str(path), "changed": not dry_run, "text": text})
    elif dry_run:
        click.echo(text, nl=False)
    else:
        click.echo(f"wrote {path.name}")
        note(f"Next: {_after_init(has_hosts=bool(inventory or hosts))}")


def _after_init(*, has_hosts: bool) -> str:
    from bpfkit.slurm import commands as slurm

    if has_hosts:
        return "bpfkit doctor"
    if slurm.is_configured():
        return "salloc --nodes 2 bpfkit doctor, with your usual options for salloc"
    return "set `hosts:` in it, then bpfkit doctor"


@click.command()
@on_hosts
@emulate_option
@interface_option
@job_flags("runtime", "image", "gpus")
@click.option("--collective", is_flag=True, help="Also prove an all-reduce across all ranks.")
@job_flags("nproc", "backend")
@click.option(
    "--timeout",
    default="3m",
    callback=parse_seconds,
    metavar="TIME",
    help="Of the all-reduce.  [default: 3m]",
)
def doctor(target: Target, collective: bool, timeout: float, as_json: bool, **flags: str | None) -> int:
    """List every problem of every host, each with its fix.

    It changes nothing and never asks for sudo's password. Problems give exit code 1; warnings do not.
    """
    from bpfkit.admin.doctor import examine, prove_collective

    project = target.project(flags)
    with target.cluster(project) as cluster:
        findings = examine(cluster, project, Terminal())
        if collective:
            findings += prove_collective(cluster, project, findings, timeout, Terminal())
    healthy = all(finding.status != "problem" for finding in findings)
    if as_json:
        print_json({"ok": healthy, "findings": [finding._asdict() for finding in findings]})
    else:
        _print_findings(findings)
    return int(not healthy)


def _print_findings(findings: "list[Finding]") -> None:
    from ClusterShell.NodeSet import NodeSet

    hosts_by_finding: dict[Finding, list[str]] = {}
    for finding in findings:
        hosts_by_finding.setdefault(finding._replace(host=""), []).append(finding.host)
    rows = []
    for finding, names in hosts_by_finding.items():
        hosts = ",".join(names) if len(names) < 3 or ":" in "".join(names) else NodeSet.fromlist(names)
        first, *rest = finding.found.splitlines()
        if finding.fix:
            rest.append(f"fix: {finding.fix}")
        status = "PROBLEM" if finding.status == "problem" else finding.status
        rows += [[finding.check, status, hosts, first], *(["", "", "", line] for line in rest)]
    print_table(["CHECK", "STATUS", "HOSTS", "FOUND"], rows)
    counts = {kind: sum(f.status == kind for f in hosts_by_finding) for kind in ("problem", "warning")}
    note("\n" + ", ".join(f"{count or 'no'} {plural(count, kind)}" for kind, count in counts.items()))


@click.command()
@on_hosts
@dry_run_option
@click.option("--key", type=Path, metavar="FILE", help="The key to install.  [default: the one ssh offers]")
@click.option("--new-key", is_flag=True, help="If you have no key, make one without asking.")
@click.option("--accept-new", is_flag=True, help="Trust and record host keys that are not known yet.")
def authorize(
    target: Target, key: Path | None, new_key: bool, accept_new: bool, dry_run: bool, as_json: bool
) -> int:
    """Log in by password once, and install your key on every host.

    Jump hosts get it too. With no terminal, the password is read from standard input.
    """
    from bpfkit.remote.authorize.authorization import Authorization
    from bpfkit.remote.authorize.keys import Keyring

    def may_make_key(path: Path) -> bool:
        question = f"You have no SSH key. Make {path}, with no passphrase?"
        return new_key or (sys.stdin.isatty() and click.confirm(question, default=True, err=True))

    inventory = target.inventory(target.project())
    hosts = [host for host in inventory.hosts if not host.local]
    if not hosts:
        raise InputError("there is no host to log in to; name some with -H or -i, or in bpfkit.yml")
    authorization = Authorization(Keyring(key, may_make_key), accept_new=accept_new, dry_run=dry_run)

    def describe(host: "KeyOutcome") -> str:
        return f"installed {host['key']}" if host["changed"] else "your key works already"

    return print_replies(authorization.admit(hosts), describe, as_json=as_json, dry_run=dry_run)


@click.command()
@json_option
@click.argument("shell", type=click.Choice(SHELLS), required=False)
@click.pass_context
def completion(context: click.Context, shell: str | None, as_json: bool) -> None:
    """Print the script that completes commands, options and run ids.

    \b
    bash, in ~/.bashrc:   eval "$(bpfkit completion bash)"
    zsh, after compinit:  eval "$(bpfkit completion zsh)"
    fish:                 bpfkit completion fish > ~/.config/fish/completions/bpfkit.fish
    """
    from click.shell_completion import get_completion_class

    shell = shell or os.path.basename(os.environ.get("SHELL", ""))
    completer = get_completion_class(shell) if shell in SHELLS else None
    if completer is None:
        raise InputError(f"name your shell: one of {', '.join(SHELLS)}")
    script = completer(context.find_root().command, {}, "bpfkit", "_BPFKIT_COMPLETE").source()
    if as_json:
        print_json({"shell": shell, "script": script})
    else:
        click.echo(script)
