"""`tc`, `mlnx`, `ip` and `net`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from bpfkit.cli import conditions
from bpfkit.cli.conditions import reset_options, set_options
from bpfkit.cli.job_options import job_flags
from bpfkit.cli.output import note, print_json, print_table
from bpfkit.cli.target import Target, interface_option, on_hosts, options
from bpfkit.cli.terminal import Terminal
from bpfkit.common.format import format_limit, format_milliseconds, format_rate
from bpfkit.errors import fold
from bpfkit.host.conditions.delays.quantities import DELAYS, JITTER, LATENCY
from bpfkit.host.conditions.kinds import KINDS, kinds_of
from bpfkit.host.conditions.links import BANDWIDTH
from bpfkit.host.conditions.quantity import Quantity
from bpfkit.protocol.conditions import AskDetails, Description
from bpfkit.ui.table import cell

if TYPE_CHECKING:
    from bpfkit.admin.net_check import MeasuredLink
    from bpfkit.config.job import Wish
    from bpfkit.runs.conditions import Changed


rates_argument = click.argument("rates", nargs=-1, required=True, metavar="RATE [HOST=RATE]...")
delay_options = options(*(click.option(one.flag, metavar=one.metavar, help=one.help) for one in DELAYS))


@click.group()
def tc() -> None:
    """Limit the rate between the hosts, or add latency and loss."""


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
@interface_option
@click.argument("rates", nargs=-1, metavar="[RATE] [HOST=RATE]...")
@delay_options
@click.option("--all-traffic", is_flag=True, help="Limit the rate to any address. SSH and NFS stay free.")
@job_flags("sites")
def tc_add(target: Target, rates: tuple[str, ...], all_traffic: bool, **flags: Any) -> None:
    """Set a rate, a latency or a loss, or replace it. What you leave out stays as it is.

    A bare RATE is Gbit/s; `10 node2=1` makes one link slow. A jitter is set and replaced with its latency.
    """
    delays = _read_delays({quantity: flags.pop(quantity.key) for quantity in DELAYS})
    if not rates and not delays:
        raise click.UsageError("give a RATE, --latency or --loss")
    if all_traffic and not rates:
        raise click.UsageError("--all-traffic needs a RATE: a latency or a loss is only between the hosts")
    _add(target, "tc", rates, {"all_traffic": all_traffic}, "between these hosts", delays, **flags)


def _read_delays(typed: Mapping[Quantity, str | None]) -> "dict[str, Wish]":
    from bpfkit.config.settings import read_wish
    from bpfkit.config.value import Value

    if typed[LATENCY] is not None and typed[JITTER] is None:
        typed = {**typed, JITTER: JITTER.unset}
    return {
        kinds_of(quantity)[0].name: read_wish(Value.of(text, quantity.flag), quantity)
        for quantity, text in typed.items()
        if text is not None
    }


@mlnx.command("add")
@set_options
@interface_option
@rates_argument
@job_flags("sites")
@click.option("--class", "number", type=click.IntRange(0, 7), help="The traffic class.  [default: the job's]")
def mlnx_add(target: Target, rates: tuple[str, ...], number: int | None, **flags: Any) -> None:
    """Set the rate, or replace it. It is shared among the ports of a bond."""
    details: AskDetails = {} if number is None else {"class": number}
    _add(target, "mlnx", rates, details, "in the same traffic class", **flags)


@ip.command("add")
@set_options
@interface_option
@rates_argument
@job_flags("sites")
def ip_add(target: Target, rates: tuple[str, ...], **flags: Any) -> None:
    """Drop what the other hosts send beyond this rate."""
    _note_rounding(_add(target, "ip", rates, {}, "between these hosts", **flags))
    note("iptables holds only the average: a second's worth passes at full speed. tc makes a slower link.")


@ip.command("rate")
@set_options
@interface_option
@click.argument("count", type=click.IntRange(1, 1_000_000), metavar="N")
def ip_rate(target: Target, count: int, **flags: Any) -> None:
    """Allow N new connections a second from the other hosts."""
    from bpfkit.config.job import Wish

    _note_rounding(conditions.apply(target, target.project(), {"ip_connections": Wish(count)}, **flags))


def _add(
    target: Target,
    kind: str,
    rates: tuple[str, ...],
    details: AskDetails,
    whose: str,
    beside: "Mapping[str, Wish] | None" = None,
    **flags: Any,
) -> "dict[str, Changed]":
    from bpfkit.config.job import Wish
    from bpfkit.config.settings import read_wish
    from bpfkit.config.value import Value

    # `2.5 Gbit/s` without quotes is two words.
    is_split = len(rates) == 2 and rates[1][:1].isalpha() and "=" not in "".join(rates)
    typed = Value.of(" ".join(rates) if is_split else rates, "rate")
    limit = {kind: read_wish(typed, BANDWIDTH)} if rates else {}
    project = target.project({"sites": flags.pop("sites")})
    wishes = {}
    for name, wish in {**limit, **(beside or {})}.items():  # pairs of sites keep their values from bpfkit.yml
        by_pair = project.job.wish(KINDS[name].quantity or BANDWIDTH).by_pair
        wishes[name] = Wish(wish.common, wish.by_host, by_pair)
    done = conditions.apply(target, project, wishes, details, **flags)
    if not flags["dry_run"] and any(host["conditions"] for host in done.values()):
        note(f"Other people's traffic {whose} is limited too. Undo it with `bpfkit {kind} reset`.")
    return done


def _note_rounding(done: "dict[str, Changed]") -> None:
    rounded = (
        (
            name,
            f"iptables rounded {held['value']:,} to {held['read_back']:,} {KINDS[held['kind']].unit.symbol}",
        )
        for name, host in done.items()
        for held in host["conditions"]
        if held["read_back"] not in (None, held["value"])
    )
    for line in fold(rounded):
        note(line)


def _info_rows(host: Description) -> list[list[object]]:
    details = [f"{port['port']} class {port['class']}" for port in host.get("ports", [])]
    if foreign := host.get("foreign"):
        details.append(f"somebody's qdisc {foreign[0]}")
    if count := host.get("connections_per_s"):
        details.append(KINDS["ip_connections"].unit.format(count))
    held_by = (held["delayed_by"] for held in host["conditions"] if "delayed_by" in held)
    details += [f"delays by {method}" for method in dict.fromkeys(held_by)]
    link = cell(host["link_bps"], format_rate)
    return [[host["interface"], link, format_limit(host["rate_bps"]), ", ".join(details)]]


def _add_info_and_reset(group: click.Group, family: str) -> None:
    @group.command()
    @on_hosts
    @interface_option
    def info(target: Target, as_json: bool) -> int:
        """Show each host's limit, whose it is and when it ends."""
        return conditions.show(target, family, ["INTERFACE", "LINK", "LIMIT", ""], _info_rows, as_json)

    @group.command()
    @reset_options
    def reset(target: Target, **flags: Any) -> int:
        """Take your limit off."""
        return conditions.undo(target, family, **flags)


for _group in (tc, mlnx, ip):
    _add_info_and_reset(_group, str(_group.name))


@net.command()
@on_hosts
@interface_option
@click.option("--seconds", type=click.FloatRange(0.1, 600), default=2, show_default=True, help="Per link.")
@click.option("--all-pairs", is_flag=True, help="Every pair of hosts, not just each host to the next.")
def check(target: Target, seconds: float, all_pairs: bool, as_json: bool) -> None:
    """Measure TCP throughput and the round trip from each host to the next."""
    from bpfkit.admin.net_check import measure_links

    with target.cluster(target.project()) as cluster:
        links = measure_links(cluster, seconds, all_pairs, Terminal())
    if as_json:
        print_json({"links": links})
    else:
        print_table(["FROM", "TO", "LIMIT", "MEASURED", "ROUND TRIP", ""], map(_link_row, links))
    states = {link["limit_state"] for link in links}
    if "uncovered" in states:
        note("A limit was set for only some of these hosts. Set it again for all of them at once.")
    if "exceeded" in states:
        note("A link carried more than its limit allows. Reset the limit, and set it again.")


def _link_row(link: "MeasuredLink") -> list[str]:
    remarks = {"exceeded": "above the limit", "uncovered": "the limit does not cover this link"}
    rates = [format_limit(link["limit_bps"]), format_rate(link["measured_bps"])]
    return [
        link["from"],
        link["to"],
        *rates,
        format_milliseconds(link["rtt_ms"]),
        remarks.get(link["limit_state"], ""),
    ]
