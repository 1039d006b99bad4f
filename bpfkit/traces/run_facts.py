"""What a run recorded besides traces: its hosts, conditions and result, and each rank's step times."""

from pathlib import Path

import msgspec

from bpfkit.traces.stream import UNDECODABLE

NETWORK_LIMITS = ("tc", "mlnx", "ip")


class RunHost(msgspec.Struct, frozen=True):
    name: str
    clock_offset_s: float | None = None
    clock_error_s: float | None = None
    ranks: tuple[int, ...] = ()


class Condition(msgspec.Struct, frozen=True):
    """`asked` and `measured` are in bit/s, MHz or W."""

    kind: str
    host: str | None = None
    asked: float | None = None
    measured: float | None = None


class RunResult(msgspec.Struct, frozen=True):
    step_ms: float | None = None
    valid: bool | None = None
    reasons: tuple[str, ...] = ()


class RunJob(msgspec.Struct, frozen=True):
    command: tuple[str, ...] = ()


class RunFacts(msgspec.Struct, frozen=True):
    run: str
    job: RunJob = RunJob()
    hosts: tuple[RunHost, ...] = ()
    conditions: tuple[Condition, ...] = ()
    result: RunResult | None = None

    @property
    def limit_bps(self) -> float | None:
        """The tightest network limit, which is the one that a ring runs at."""
        return min((c.asked for c in self.conditions if c.kind in NETWORK_LIMITS and c.asked), default=None)

    def host_named(self, name: str | None) -> RunHost | None:
        return next((host for host in self.hosts if host.name == name), None)

    def host_of(self, rank: int) -> str | None:
        return next((host.name for host in self.hosts if rank in host.ranks), None)


class LoggedStep(msgspec.Struct, frozen=True, gc=False):
    step: int
    ms: float
    phase: str = "measured"


def read_run_facts(path: Path, notes: list[str]) -> RunFacts | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=RunFacts)
    except (*UNDECODABLE, OSError) as error:
        notes.append(f"run.json was not used, so limits and clock offsets are unknown: {error}")
        return None


def read_step_log(path: Path) -> tuple[list[LoggedStep], int]:
    """The steps, and how many lines were unreadable: a rank that is killed leaves half a line."""
    decoder, steps, unreadable = msgspec.json.Decoder(LoggedStep), [], 0
    for line in filter(bytes.strip, path.read_bytes().splitlines()):
        try:
            steps.append(decoder.decode(line))
        except UNDECODABLE:
            unreadable += 1
    return steps, unreadable
