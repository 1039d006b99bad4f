"""`reset`, and what the commands for each kind of condition share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from bpfkit.cli import wording
from bpfkit.cli.output import dry_run_option, print_table
from bpfkit.cli.target import Target, force_option, on_hosts, options
from bpfkit.cli.terminal import Terminal, conclude

if TYPE_CHECKING:
    from bpfkit.config.host import Host
    from bpfkit.remote.cluster import Cluster
    from bpfkit.remote.replies import Replies

Json = dict[str, Any]

reset_options = options(on_hosts, dry_run_option, force_option)
set_options = options(
    reset_options,
    click.option(
        "--for", "duration", default="24h", show_default=True, metavar="TIME", help="How long it lasts."
    ),
)


@click.command()
@reset_options
def reset(target: Target, **flags: Any) -> int:
    """Undo all of your conditions, wherever you set them from."""
    return undo(target.cluster(target.project()), None, lambda host: {}, **flags)


def apply(
    cluster: "Cluster",
    family: str,
    request_of: "Callable[[Host], Json]",
    *,
    duration: str,
    force: bool,
    dry_run: bool,
) -> "Replies[Json]":
    from bpfkit.config.units import parse_duration
    from bpfkit.remote.replies import Replies
    from bpfkit.runs.conditions import set_conditions

    common = {"duration_s": parse_duration(duration), "force": force}
    with cluster:
        done = set_conditions(
            cluster, family, lambda h: request_of(h) | common, dry_run=dry_run, listener=Terminal()
        )
    return Replies(dict(done))


def describe_set(host: Json) -> str:
    conditions = host["conditions"]
    if not conditions:
        return f"still at {wording.amount('tc', host['rate_bps'])}" if host["rate_bps"] else "no limit"
    caveat = "" if all(found["verified"] for found in conditions) else " (unverified until seen under load)"
    return f"{_in_words(conditions)}, until {wording.until(conditions[0])}{caveat}"


def _in_words(conditions: list[Json]) -> str:
    """GPUs with the same setting are named together."""
    phrases, gpus_at = [], dict[str, list[int]]()
    for found in conditions:
        if "gpu" in found:
            gpus_at.setdefault(wording.amount(found["kind"], found["value"]), []).append(found["gpu"])
        else:
            phrases.append(wording.setting(found))
    for amount, gpus in gpus_at.items():
        phrases.append(f"GPU{'s' * (len(gpus) > 1)} {wording.span(sorted(gpus))} at {amount}")
    return ", ".join(phrases)


def undo(
    cluster: "Cluster",
    family: str | None,
    request_of: "Callable[[Host], Json]",
    *,
    force: bool,
    dry_run: bool,
    as_json: bool,
) -> int:
    from bpfkit.runs.conditions import reset_conditions

    with cluster:
        done = reset_conditions(
            cluster, family, lambda host: request_of(host) | {"force": force}, dry_run=dry_run
        )

    def describe(host: Json) -> str:
        return (
            f"removed {_in_words(host['conditions'])}" if host["conditions"] else "nothing of yours was set"
        )

    return conclude(done, describe, as_json=as_json, dry_run=dry_run)


def read(cluster: "Cluster", family: str, request: Json) -> "Replies[Json]":
    from bpfkit.runs.conditions import describe_conditions

    with cluster:
        return describe_conditions(cluster, family, request)


def print_conditions(conditions: list[Json]) -> None:
    if conditions:
        click.echo()
        rows = (
            [c["host"], wording.setting(c), c["owner"], wording.until(c), wording.standing(c)]
            for c in conditions
        )
        print_table(["HOST", "CONDITION", "OWNER", "UNTIL", ""], rows)


def show(
    found: "Replies[Json]", header: list[str], rows_of: Callable[[Json], list[list[object]]], as_json: bool
) -> int:
    """The end of an `info` command."""
    from bpfkit.cli.terminal import report_failures

    if as_json:
        return conclude(found, str, as_json=True)
    Terminal().relay(found.ok)
    rows = [[name, *row] for name, host in found.ok.items() for row in rows_of(host)]
    if rows:
        print_table(["HOST", *header], rows)
    print_conditions(
        [{"host": name, **held} for name, host in found.ok.items() for held in host["conditions"]]
    )
    return report_failures(found)
