"""Collects what a run has left on its hosts, at once or when a lost host comes back."""

from typing import NamedTuple

from bpfkit.records.run import Run
from bpfkit.remote.cluster import Cluster
from bpfkit.remote.transports import Unreachable
from bpfkit.runs import collect
from bpfkit.runs.lifecycle import add_trace_results, record_result
from bpfkit.runs.listener import Listener


class Leftovers(NamedTuple):
    again: list[str]  # the hosts on which to try again
    refusals: list[str]


def collect_and_clean(cluster: Cluster, run: Run, listener: Listener) -> Leftovers:
    """Collect the run, and remove it from the hosts where nothing would be lost by that."""
    fetched = collect.collect(cluster, run, collect.patterns_of(run), listener)
    left = Leftovers(list(fetched.failed), [])
    for name, problem in collect.clean(cluster.subset(fetched.ok), run).failed.items():
        refusal = f"{name} keeps the files of run {run.id}: {problem}"
        listener.note(refusal)
        if isinstance(problem, Unreachable):
            left.again.append(name)
        else:
            left.refusals.append(refusal)
    return left


def catch_up(cluster: Cluster, run: Run, listener: Listener) -> bool:
    """Collect a run from a host that has come back. Returns False if it must be tried again."""
    if len(run.hosts) == 1:  # a result is made of all hosts' at once, and the others' are gone
        record_result(cluster, run, listener)
    if collect_and_clean(cluster, run, listener).again:
        return False
    add_trace_results(run, listener)
    return True
