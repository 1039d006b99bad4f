"""`tc`, `mlnx`, `ip` and `net`."""

from typing import TYPE_CHECKING, Any

import click

from bpfkit.cli import conditions
from bpfkit.cli.conditions import reset_options, set_options
from bpfkit.cli.output import note, print_json, print_table
from bpfkit.cli.target import Target, on_hosts
from bpfkit.cli.terminal import Terminal, conclude
from bpfkit.errors import InputError, fold

if TYPE_CHECKING:
    from bpfkit.config.host import Host
    from bpfkit.remote.replies import Replies

Json = dict[str, Any]

rates_argument = click.argument("rates", nargs=-1, required=True, metavar="RATE [HOST=RATE]...")


@click.group()
def tc() -> None:
    """Limit what each host sends to the others, with tc."""


@click.group()
def mlnx() -> None:
    """Limit each host's RDMA traffic, in its Mellanox NIC."""


@click.group()
def ip() -> None:
    """Police the other hosts' bytes or connections, with iptables."""


@click.group()
def net() -> None:
    """Measure the links between the hosts."""


@tc.command("add")
@set_options
@rates_argument
@click.option(
    "--all-traffic", is_flag=True, help="To any address, not just the other hosts. SSH and NFS stay free."
)
def tc_add(target: Target, rates: tuple[str, ...], all_traffic: bool, **flags: Any) -> int:
    """Set the rate, or replace it. A bare RATE is Gbit/s; `10 node2=1` makes one link slow."""
    return _add(target, "tc", rates, {"all_traffic": all_traffic}, **flags)


@mlnx.command("add")
@set_options
@rates_argument
@click.option("--class", "number", type=click.IntRange(0, 7), help="The traffic class.  [default: the job's]")
def mlnx_add(target: Target, rates: tuple[str, ...], number: int | None, **flags: Any) -> int:
    """Set the rate, or replace it. It is shared among the ports of a bond."""
    return _add(target, "mlnx", rates, {"class": number}, **flags)


@ip.command("add")
@set_options
@rates_argument
def ip_add(target: Target, rates: tuple[str, ...], **flags: Any) -> int:
    """Drop what the other hosts send beyond this rate."""
    return _add(target, "ip", rates, {}, **flags)


@ip.command("rate")
@set_options
@click.argument("count", type=click.IntRange(1, 1_000_000), metavar="N")
def ip_rate(target: Target, count: int, as_json: bool, **flags: Any) -> int:
    """Allow N new connections a second from the other hosts."""
    request = {"conditions": [{"kind": "ip_connections", "value": count}]}
    done = conditions.apply(target.cluster(target.project()), "ip", lambda host: request, **flags)
    _note_rounding(done)
    return conclude(done, conditions.describe_set, as_json=as_json, dry_run=flags["dry_run"])


def _add(
    target: Target, kind: str, rates: tuple[str, ...], details: Json, as_json: bool, **flags: Any
) -> int:
    from bpfkit.config.project import parse_rates
    from bpfkit.config.text import suggestion

    # `2.5 Gbit/s` without quotes is two words.
    is_split = len(rates) == 2 and rates[1][:1].isalpha() and "=" not in "".join(rates)
    common, by_host = parse_rates(" ".join(rates) if is_split else rates)
    project = target.project()
    cluster = target.cluster(project)
    names = [host.name for host in cluster.hosts]
    for name in by_host.keys() - names:
        raise InputError(f"{name!r} is not one of the hosts. {suggestion(name, names)}")

    def request_of(host: "Host") -> Json:
        rate = by_host.get(host.name, common)
        asks = [{"kind": kind, "value": rate, **details}] if rate else []
        return {
            "conditions": asks,
            "replaces": [kind] if rate or host.name in by_host or not by_host else [],
            "env": project.job.env,
        }

    done = conditions.apply(cluster, kind, request_of, **flags)
    code = conclude(done, conditions.describe_set, as_json=as_json, dry_run=flags["dry_run"])
    if kind == "ip":
        _note_rounding(done)
        note(
            "iptables holds only the average: a second's worth passes at full speed. tc makes a slower link."
        )
    if not flags["dry_run"] and any(host["conditions"] for host in done.ok.values()):
        whose = "in the same traffic class" if kind == "mlnx" else "between these hosts"
        note(f"Other people's traffic {whose} is limited too. Undo it with `bpfkit {kind} reset`.")
    return code


def _note_rounding(done: "Replies[Json]") -> None:
    units = {"ip": "bit/s", "ip_connections": "connections/s"}
    rounded = (
        (name, f"iptables rounded {found['value']:,} to {found['read_back']:,} {units[found['kind']]}")
        for name, host in done.ok.items()
        for found in host["conditions"]
        if found["read_back"] not in (None, found["value"])
    )
    for line in fold(rounded):
        note(line)


def _info(target: Target, family: str, as_json: bool) -> int:
    from bpfkit.common.format import format_limit, format_rate

    def rows_of(host: Json) -> list[list[object]]:
        details = [
            *(f"{port['port']} class {port['class']}" for port in host.get("ports", [])),
            *(f"somebody's qdisc {qdisc}" for qdisc in host.get("foreign", [])[:1]),
            *([f"{host['connections_per_s']} new connections/s"] if host.get("connections_per_s") else []),
        ]
        link = format_rate(host["link_bps"]) if host["link_bps"] else None
        return [[host["interface"], link, format_limit(host["rate_bps"]), ", ".join(details)]]

    project = target.project()
    found = conditions.read(target.cluster(project), family, {"env": project.job.env})
    return conditions.show(found, ["INTERFACE", "LINK", "LIMIT", ""], rows_of, as_json)


def _add_info_and_reset(group: click.Group, family: str) -> None:
    @group.command()
    @on_hosts
    def info(target: Target, as_json: bool) -> int:
        """Show each host's limit, whose it is and when it ends."""
        return _info(target, family, as_json)

    @group.command()
    @reset_options
    def reset(target: Target, **flags: Any) -> int:
        """Take your limit off."""
        return conditions.undo(target.cluster(target.project()), family, lambda host: {}, **flags)


for _group in (tc, mlnx, ip):
    _add_info_and_reset(_group, str(_group.name))


@net.command()
@on_hosts
@click.option("--seconds", type=click.FloatRange(0.1, 600), default=2, show_default=True, help="Per link.")
@click.option("--all-pairs", is_flag=True, help="Every pair of hosts, not just each host to the next.")
def check(target: Target, seconds: float, all_pairs: bool, as_json: bool) -> None:
    """Measure TCP throughput from each host to the next."""
    from bpfkit.admin.net_check import measure_links
    from bpfkit.common.format import format_limit, format_rate

    with target.cluster(target.project()) as cluster:
        links = measure_links(cluster, seconds, all_pairs, Terminal())
    if as_json:
        print_json({"links": links})
    else:
        rows = (
            [x["from"], x["to"], format_limit(x["limit_bps"]), format_rate(x["measured_bps"])] for x in links
        )
        print_table(["FROM", "TO", "LIMIT", "MEASURED"], rows)
