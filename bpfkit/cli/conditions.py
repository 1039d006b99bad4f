"""`reset`, and what the commands for each family of conditions share."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING

import click

from bpfkit.cli import phrases
from bpfkit.cli.output import dry_run_option, note, print_table
from bpfkit.cli.target import Target, force_option, on_hosts, options, parse_seconds
from bpfkit.cli.terminal import Terminal, print_replies, report_failures
from bpfkit.common.format import format_rate
from bpfkit.errors import InputError, fold
from bpfkit.host.conditions.kinds import KINDS
from bpfkit.protocol.conditions import AskDetails, Description, Held

if TYPE_CHECKING:
    from bpfkit.config.job import Wish
    from bpfkit.config.project import Project
    from bpfkit.runs.conditions import Changed

reset_options = options(on_hosts, dry_run_option, force_option)
set_options = options(
    reset_options,
    click.option(
        "--for",
        "duration_s",
        default="24h",
        callback=parse_seconds,
        show_default=True,
        metavar="TIME",
        help="How long it lasts.",
    ),
)


@click.command()
@reset_options
def reset(target: Target, force: bool, dry_run: bool, as_json: bool) -> int:
    """Undo all of your conditions, wherever you set them from."""
    return undo(target, None, force=force, dry_run=dry_run, as_json=as_json)


def apply(
    target: Target,
    project: "Project",
    wishes: "Mapping[str, Wish]",
    details: AskDetails | None = None,
    *,
    duration_s: float,
    force: bool,
    dry_run: bool,
    as_json: bool,
) -> "dict[str, Changed]":
    """Set some kinds on all hosts, and print what each has now."""
    from msgspec.structs import replace

    from bpfkit.remote.replies import Replies
    from bpfkit.runs.conditions import Manner, set_conditions

    manner = Manner(force, dry_run, duration_s)
    with target.cluster(project) as cluster:
        if any((quantity := KINDS[kind].quantity) and quantity.is_of_links for kind in wishes):
            project = replace(project, roles=None).on(cluster.inventory)
        done = set_conditions(cluster, wishes, project.job, manner, details, Terminal())
    print_replies(Replies(done), _describe_set, as_json=as_json, dry_run=dry_run)
    return done


def undo(
    target: Target, family: str | None, gpus: str | None = None, *, force: bool, dry_run: bool, as_json: bool
) -> int:
    from bpfkit.runs.conditions import Manner, reset_conditions

    project, manner = target.project({"gpus": gpus}), Manner(force, dry_run)
    with target.cluster(project) as cluster:
        done = reset_conditions(cluster, family, project.job, manner, only_the_jobs_gpus=gpus is not None)
    return print_replies(done, _describe_reset, as_json=as_json, dry_run=dry_run)


def show(
    target: Target,
    family: str,
    header: list[str],
    rows_of: Callable[[Description], list[list[object]]],
    as_json: bool,
) -> int:
    """Print a family's `info`."""
    from bpfkit.runs.conditions import describe_conditions

    project = target.project()
    with target.cluster(project) as cluster:
        found = describe_conditions(cluster, family, project.job)
    if as_json:
        return print_replies(found, str, as_json=True)
    Terminal().relay(found.ok)
    if rows := [[name, *row] for name, host in found.ok.items() for row in rows_of(host)]:
        print_table(["HOST", *header], rows)
    print_conditions((name, held) for name, host in found.ok.items() for held in host["conditions"])
    return report_failures(found)


def conditions_beside(target: Target, project: "Project", asked: Collection[str]) -> list[tuple[str, Held]]:
    """Find the conditions on the inventory's hosts, other than those that have been asked already.

    What goes wrong here is only noted, as it says nothing about the run that the command is about.
    """
    from bpfkit.runs.follow import status

    try:
        listed = target.cluster(project)
    except InputError as error:
        note(f"note: the inventory's other hosts were not asked: {error}")
        return []
    if listed.is_this_machine:
        return []
    with listed:
        hosts = status(listed.without(asked), None)
    for line in fold((host["host"], str(host["error"])) for host in hosts if host["error"]):
        note(f"note: conditions are unknown on {line}")
    return [(host["host"], held) for host in hosts for held in host["conditions"]]


def print_conditions(conditions: Iterable[tuple[str, Held]]) -> None:
    rows = [
        [host, phrases.setting(held), held["owner"], phrases.until(held), phrases.standing(held)]
        for host, held in conditions
    ]
    if rows:
        click.echo()
        print_table(["HOST", "CONDITION", "OWNER", "UNTIL", ""], rows)


def _describe_set(host: "Changed") -> str:
    conditions = host["conditions"]
    if not conditions and "rate_bps" not in host:
        return "back to its default" if host["changed"] else "left as it was"
    if not conditions:
        rate = host.get("rate_bps")
        return f"still at {format_rate(rate)}" if rate else "no limit"
    caveat = "" if all(held["verified"] for held in conditions) else " (unverified until seen under load)"
    return f"{phrases.settings(conditions)}, until {phrases.until(conditions[0])}{caveat}"


def _describe_reset(host: "Changed") -> str:
    return (
        f"removed {phrases.settings(host['conditions'])}"
        if host["conditions"]
        else "nothing of yours was set"
    )
