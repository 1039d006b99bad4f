"""Starting the roles in their order, each when the earlier ones are ready on all their hosts."""

from __future__ import annotations

import json
import sys
from dataclasses import replace
from typing import Collection, Sequence

from bpfkit.job import roles
from bpfkit.job.launch_spec import PlannedProcess, Purpose, Spec
from bpfkit.job.launcher.ready_probe import Question


class StagedStart:
    """One start of this host's processes, which come in the order of their stages."""

    def __init__(
        self, spec: Spec, processes: Sequence[PlannedProcess], by_hand: Collection[Purpose] = ()
    ) -> None:
        self._spec = spec
        self._by_hand = by_hand
        self._waiting = list(processes)

    @property
    def is_done(self) -> bool:
        return not self._waiting

    def due(self, ready: Collection[tuple[str, int]]) -> list[PlannedProcess]:
        """Hand out the processes to start now, given each host and stage that is ready.

        A stage that has a `ready` comes with a probe, and is ready here when that has ended well.
        """
        unready = (
            stage
            for stage, role in enumerate(self._spec.roles)
            if role["ready"] and any((host, stage) not in ready for host in role["hosts"])
        )
        last = next(unready, len(self._spec.roles))
        due = [process for process in self._waiting if process.stage <= last]
        self._waiting = self._waiting[len(due) :]
        for stage, role in enumerate(self._spec.roles):
            if role["ready"] and (own := [process for process in due if process.stage == stage]):
                due.append(_probe(self._spec, own))
        return [process for process in due if process.purpose not in self._by_hand]


def _probe(spec: Spec, processes: Sequence[PlannedProcess]) -> PlannedProcess:
    """Plan the probe of one role. It writes into the role's log, so its failure shows that."""
    role = spec.roles[processes[0].stage]
    processes = [process for process in processes if process.purpose is Purpose.RANK] or processes
    job, ready = roles.as_a_job(spec, role), role["ready"] or {}
    facts = roles.facts_for(spec, role, job.first_rank)
    logs = [spec.out / process.log for process in processes]
    question = Question(
        role=role["name"],
        timeout_s=ready["timeout_s"],
        address=spec.host.address,
        port=ready.get("port") or job.port,
        pattern=ready.get("log"),
        offsets={str(log): log.stat().st_size if log.exists() else 0 for log in logs},
        command=[roles.filled(word, facts) for word in ready.get("command", ())],
    )
    command = [sys.executable, "-m", "bpfkit.job.launcher.ready_probe", json.dumps(question)]
    env = {name: text for name, text in processes[0].env.items() if name != "BPFKIT_PRINTED"}
    return replace(processes[0], purpose=Purpose.PROBE, command=command, env={**env, "BPFKIT_UNCOUNTED": "1"})
