"""Tells a colleague's run from one that is gone.

A host keeps each user's runs in a private store, so it gives the same answer for both.
"""

from collections.abc import Mapping

from bpfkit.errors import HostsError, Problem
from bpfkit.protocol.hosts import Probe
from bpfkit.records.run import Run


def other_owners(run: Run, probes: Mapping[str, Probe]) -> dict[str, Problem]:
    """Find the probed hosts on which the run was started under another login than ours."""
    problems = {}
    for host in run.hosts:
        probe, owner = probes.get(host["name"]), host.get("user")
        if probe and owner and probe["user"] != owner:
            problems[host["name"]] = Problem(
                f"run {run.id} is {owner}'s, and you log in as {probe['user']}",
                f"only {owner} can see it there, or change it",
            )
    return problems


def refuse_a_colleagues(run: Run, probes: Mapping[str, Probe]) -> None:
    if problems := other_owners(run, probes):
        raise HostsError(problems)
