"""Stage 1: which jobs may compete for GPUs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from bpfkit.sched.demand import can_ever_run
from bpfkit.sched.job import Job
from bpfkit.sched.round import Round


class Admission(Protocol):
    def admit(self, jobs: Sequence[Job], round: Round) -> Sequence[Job]:
        """Choose, of all unfinished jobs in order of arrival, those that compete in this round."""


class AcceptAll:
    def admit(self, jobs: Sequence[Job], round: Round) -> Sequence[Job]:
        return jobs


@dataclass(frozen=True)
class ByLoad:
    """Lets jobs in, oldest first, while those already in want at most `limit` times the cluster's GPUs."""

    limit: float = 1.2

    def admit(self, jobs: Sequence[Job], round: Round) -> Sequence[Job]:
        admitted = []
        room = self.limit * round.cluster.gpus
        for job in jobs:
            if job.grant is not None or (room >= 0 and can_ever_run(round.cluster, job)):
                admitted.append(job)
                room -= job.gpus
        return admitted
