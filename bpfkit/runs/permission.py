"""What may be done on hosts that are lent, and what to do instead where it may not."""

import shlex
from collections.abc import Mapping, Sequence

from bpfkit.common.format import first_few, listed
from bpfkit.config.axes import axis_of
from bpfkit.config.project import Project
from bpfkit.errors import InputError
from bpfkit.host.conditions.kinds import quantities
from bpfkit.host.conditions.quantity import Quantity
from bpfkit.host.health import try_sudo
from bpfkit.protocol.hosts import Nothing
from bpfkit.remote.cluster import Cluster
from bpfkit.remote.transports import loan_of

Levels = Mapping[Quantity, Sequence[float | None]]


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


def require_lasting_store(cluster: Cluster) -> None:
    """Refuse hosts whose runs would be out of reach once the loan has ended, which it can at any time."""
    for host in cluster.hosts:
        if not host.shares_dir and (loan := loan_of([host])):
            where = f"one bpfkit_dir ({host.dir})" if host.dir else "your runs folder or your home"
            raise InputError(
                f"the hosts and this machine do not share {where}, so a run's files would be lost with "
                f"{loan.name}; use a folder that all hosts see, or --connection ssh"
            )


def refuse_on_lent_hosts(cluster: Cluster, levels: Levels, *, force: bool) -> None:
    loan = cluster.loan
    if not loan or not levels:
        return
    replies = cluster.ask(try_sudo, Nothing()).all()
    if lacking := [name for name, reply in replies.items() if reply["access"] in ("absent", "refused")]:
        raise without_sudo(f"you have no sudo on {first_few(lacking, 4)}", levels)
    if not force and any(quantity.is_of_links for quantity in levels):
        loan.refuse_neighbours(cluster.hosts, "a network limit holds for a whole host, and would slow")


def without_sudo(finding: str, levels: Levels) -> InputError:
    """Word the refusal, with the command that predicts what cannot be measured."""
    titles = listed([quantity.title for quantity in levels])
    lines = [f"setting the {titles} needs root, and {finding}. Nothing was started."]
    predictable = {q: values for q, values in levels.items() if q.is_predictable}
    if predictable:
        flags = (word for q, values in predictable.items() for word in (q.flag, _as_typed(q, values)))
        lines.append(f"Run the job once with `--profile torch` and without {_flags_of(levels)}, and then:")
        lines.append(f"  bpfkit predict {shlex.join(flags)}")
    if others := {q: values for q, values in levels.items() if q not in predictable}:
        lines.append(f"`bpfkit predict` cannot answer for {_flags_of(others)}.")
    return InputError("\n".join(lines))


def _flags_of(levels: Levels) -> str:
    return listed([quantity.flag for quantity in levels])


def _as_typed(quantity: Quantity, values: Sequence[float | None]) -> str:
    return ",".join(quantity.unit.as_typed(value) if value else quantity.unset for value in values)
