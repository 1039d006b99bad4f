"""What may be done on some hosts, with root or without, and what to do instead where it may not."""

import shlex
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from bpfkit.common import defaults
from bpfkit.common.format import first_few, listed
from bpfkit.config.axes import axis_of
from bpfkit.config.project import Project
from bpfkit.config.text import shown
from bpfkit.errors import BpfkitError, InputError
from bpfkit.host.conditions.kinds import kind_for, quantities
from bpfkit.host.conditions.links import BANDWIDTH
from bpfkit.host.conditions.quantity import Quantity
from bpfkit.host.health import try_sudo
from bpfkit.host.timeline.parsing import as_typed
from bpfkit.protocol.admin import SudoReply
from bpfkit.protocol.hosts import Nothing
from bpfkit.remote.cluster import Cluster
from bpfkit.remote.passwords import can_ask_for_password
from bpfkit.remote.transports import loan_of
from bpfkit.runs.listener import Listener

Levels = Mapping[Quantity, Sequence[float | None]]
WITHOUT_ROOT = "pace"  # the limiter


def levels_in(project: Project, *, swept: bool) -> Levels:
    """List the values that a run, or a sweep, would set."""
    levels: dict[Quantity, list[float | None]] = {}
    for quantity in quantities():
        wish = project.job.wish(quantity)
        axes = project.sweep.axes if swept else {}
        columns = (column for column in axes if axis_of(column).job_field == quantity.field)
        values = [None if level is None else float(level) for column in columns for level in axes[column]]
        values = values or [wish.common, *wish.by_host.values(), *wish.by_pair.values()]
        if any(values):
            levels[quantity] = list(dict.fromkeys(values))
    return levels


def later_flags(project: Project, hosts: Sequence[str], *, swept: bool = False) -> list[str]:
    """Spell the command and the flags of a timeline that needs root, as emulated hosts would take them."""
    job = project.job
    traces = [*(project.sweep.traces.values() if swept else ())] or filter(None, [job.bandwidth_trace])
    files = ",".join(shown(Path(trace["file"])) for trace in traces)
    if not files and not job.changes_the_network:
        return []
    named = [*hosts, *sorted({event["host"] for event in job.events if event["host"]} - {*hosts})]
    words = ["sweep" if swept else "run", *(["--bandwidth-trace", files] if files else [])]
    for event in job.events:
        if host := event["host"]:
            what = event["what"].replace(f" {host}", f" node{named.index(host) + 1}", 1)
            event = {**event, "what": what}
        words += ["--event", as_typed(event)]
    return words + ([] if job.restart == defaults.RESTART else ["--restart", job.restart])


def require_lasting_store(cluster: Cluster) -> None:
    """Refuse hosts whose runs would be out of reach once the loan has ended, which it can at any time."""
    for host in cluster.hosts:
        if not host.shares_dir and (loan := loan_of([host])):
            where = f"one bpfkit_dir ({host.dir})" if host.dir else "your runs folder or your home"
            raise InputError(
                f"the hosts and this machine do not share {where}, so a run's files would be lost with "
                f"{loan.name}; use a folder that all hosts see, or --connection ssh"
            )


class Permission:
    """Whether some hosts give root. They are asked once, with no prompt, and only if it matters."""

    def __init__(self, cluster: Cluster, later: Sequence[str] = ()) -> None:
        """`later` is what `later_flags` gives."""
        self._cluster = cluster
        self._later = later

    def choose_limiter(self, levels: Levels, listener: Listener) -> str:
        """Choose one limiter for all hosts: tc where they all allow it."""
        if BANDWIDTH not in levels or (self._later and self._why_no_root()):
            return defaults.LIMITER
        without_tc = [name for name, reply in self._replies.items() if not reply["has_tc"]]
        why = self._why_no_root() or (without_tc and f"there is no tc on {first_few(without_tc, 4)}")
        if not why:
            return defaults.LIMITER
        if not needing_root(levels, WITHOUT_ROOT) or not self._why_no_root():  # or a refusal follows
            listener.note(f"{why}, so the job's own sockets are paced (--limiter {WITHOUT_ROOT})")
        return WITHOUT_ROOT

    def require(self, levels: Levels, limiter: str | None, *, force: bool) -> None:
        """Refuse what needs root where there is none, and what would slow the neighbours on lent hosts."""
        rooted, loan = needing_root(levels, limiter), self._cluster.loan
        if (rooted or self._later) and (finding := self._why_no_root()):
            refusal = without_sudo(finding, levels, limiter, len(self._cluster.hosts), self._later)
            raise InputError(refusal) if loan else BpfkitError(refusal)
        if loan and not force and (self._later or any(quantity.is_of_links for quantity in rooted)):
            loan.refuse_neighbours(
                self._cluster.hosts, "a network limit holds for a whole host, and would slow"
            )

    @cached_property
    def _replies(self) -> dict[str, SudoReply]:
        return self._cluster.ask(try_sudo, Nothing()).all()

    def _why_no_root(self) -> str | None:
        access = {name: reply["access"] for name, reply in self._replies.items()}
        if lacking := [name for name in access if access[name] in ("absent", "refused")]:
            return f"you have no sudo on {first_few(lacking, 4)}"
        cluster = self._cluster
        if cluster.loan and not cluster.sudo_password and not can_ask_for_password():  # a batch job
            locked = [h.name for h in cluster.hosts if access[h.name] == "password" and not h.sudo_password]
            if locked:
                return f"sudo wants a password on {first_few(locked, 4)}, and there is no terminal"
        return None


def needing_root(levels: Levels, limiter: str | None) -> Levels:
    return {quantity: values for quantity, values in levels.items() if kind_for(quantity, limiter).needs_root}


def without_sudo(
    finding: str, levels: Levels, limiter: str | None = None, hosts: int = 2, later: Sequence[str] = ()
) -> str:
    """Word the refusal, with the commands that answer the question without root."""
    of_links = {quantity: values for quantity, values in levels.items() if quantity.is_of_links}
    if later:
        return (
            f"changing the network during a run needs root, and {finding}. Nothing was started.\n"
            f"Hosts that are emulated on one machine need no root:\n"
            + _command(of_links, "--emulate", str(hosts), *later[1:], verb=later[0])
        )
    rooted = needing_root(levels, limiter)
    titles = listed([quantity.title for quantity in rooted])
    lines = [f"setting the {titles} needs root, and {finding}. Nothing was started."]
    if BANDWIDTH in rooted:
        lines.append("Pacing limits the bandwidth of one job, and needs no root:")
        lines.append(_command({BANDWIDTH: levels[BANDWIDTH]}, "--limiter", WITHOUT_ROOT))
    if of_links.keys() - {BANDWIDTH}:
        lines.append("Hosts that are emulated on one machine need no root:")
        lines.append(_command(of_links, "--emulate", str(hosts)))
    if predictable := {q: values for q, values in levels.items() if q.is_predictable}:
        lines.append(
            f"To predict it, run the job with `--profile torch` and without {_flags_of(rooted)}, and then:"
        )
        lines.append(f"  bpfkit predict {shlex.join(_words_of(predictable))}")
    if others := {q: values for q, values in rooted.items() if q not in predictable}:
        lines.append(f"`bpfkit predict` cannot answer for {_flags_of(others)}.")
    return "\n".join(lines)


def _command(levels: Levels, *words: str, verb: str | None = None) -> str:
    verb = verb or ("sweep" if any(len(values) > 1 for values in levels.values()) else "run")
    return f"  bpfkit {verb} {shlex.join([*words, *_words_of(levels)])}"


def _words_of(levels: Levels) -> list[str]:
    return [
        word for quantity, values in levels.items() for word in (quantity.flag, _as_typed(quantity, values))
    ]


def _flags_of(levels: Levels) -> str:
    return listed([quantity.flag for quantity in levels])


def _as_typed(quantity: Quantity, values: Sequence[float | None]) -> str:
    return ",".join(quantity.unit.as_typed(value) if value else quantity.unset for value in values)
