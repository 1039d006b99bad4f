"""A job as the policies see it."""

from dataclasses import dataclass, field

from bpfkit.sched.capacity import Grant
from bpfkit.sched.models import Model


@dataclass(eq=False, slots=True)
class Job:
    """A job that waits or runs.

    Policies only read it. Whoever carries out the plans calls `start` and `stop`, and counts steps.
    """

    id: int
    arrival_s: float
    gpus: int
    # The work is `steps` (None if unknown) of `step_s` each at the fair share. A plain duration is 1 s steps.
    steps: float | None = None
    step_s: float = 1.0
    steps_done: float = 0.0
    model: Model | None = None
    # What the owner asked for. A job that states either gets just that under every allocation.
    cores_per_gpu: float | None = None
    memory_gb_per_gpu: float | None = None
    # The GPUs that it must have on each of its servers, in order. Empty if any division will do.
    split: tuple[int, ...] = ()
    preemptible: bool = True
    priority: int = 0
    user: str = ""
    # What it holds now, and since when.
    grant: Grant | None = None
    started_s: float = 0.0
    # The start and end of each earlier run, and their sum.
    spells: list[tuple[float, float]] = field(default_factory=list)
    past_run_s: float = 0.0
    longest_wait_s: float = 0.0

    @property
    def duration_s(self) -> float | None:
        return None if self.steps is None else self.step_s * self.steps

    @property
    def states_demand(self) -> bool:
        return self.cores_per_gpu is not None or self.memory_gb_per_gpu is not None

    @property
    def waiting_since_s(self) -> float:
        return self.spells[-1][1] if self.spells else self.arrival_s

    def attained_s(self, now: float) -> float:
        """How long it has held GPUs, in all."""
        return self.past_run_s if self.grant is None else self.past_run_s + (now - self.started_s)

    def waiting_s(self, now: float) -> float:
        """How long since it last held GPUs, or since it arrived."""
        return now - self.waiting_since_s if self.grant is None else 0.0

    def has_waited(self, seconds: float, now: float) -> bool:
        """Whether it has ever waited for longer than this at a stretch."""
        return self.longest_wait_s > seconds or self.waiting_s(now) > seconds

    def start(self, grant: Grant, now: float) -> None:
        self.longest_wait_s = max(self.longest_wait_s, self.waiting_s(now))
        self.grant = grant
        self.started_s = now

    def stop(self, now: float) -> None:
        self.spells.append((self.started_s, now))
        self.past_run_s += now - self.started_s
        self.grant = None
