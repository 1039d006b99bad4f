"""A run's timeline: what is asked, what the launchers are to do, what they saw, and what it cost.

A time that ends in `_s` counts from the timeline's origin, which is the end of the job's first step.
"""

from collections.abc import Sequence
from typing import Literal, NotRequired, TypedDict

RestartPolicy = Literal["never", "job", "host"]


class Event(TypedDict):
    """One event, as it was asked for. Either `at_s` or `at_step` is None."""

    what: str  # in one spelling, such as "pause node2 for 5s"
    name: str  # its first word
    at_s: float | None
    at_step: int | None
    host: str | None  # None strikes all
    value: float | None  # a factor, or a condition's value, where None lifts the condition
    for_s: float | None  # None lasts to the end, or for a kill, no time at all


class BandwidthTrace(TypedDict):
    file: str
    parts: list[list[float]]  # each one's start in seconds and its rate in bit/s. The first starts at 0
    period_s: float | None  # after which it begins again; None keeps the last rate


class TimelineSettings(TypedDict, total=False):
    events: Sequence[Event]
    bandwidth_trace: BandwidthTrace | None
    fail_every_s: float | None
    fail_seed: int


class Action(TypedDict, total=False):
    """What an event comes down to. It has one of these keys."""

    kills: bool  # the host's part of the job, which is not restarted before `for_s` is over
    running_share: float  # of the time, for the host's part of the job; for the rest it is stopped
    condition: str  # a quantity's key or a kind's name, which is set to the event's value


class Cue(Event, Action):
    """An event as launch.json has it. Those of `events:` come first, in their order."""

    source: Literal["asked", "drawn", "trace"]  # only an asked one must happen before the job ends
    every_s: float | None  # it comes again after this long


class Happening(TypedDict):
    """A line of timeline.jsonl. The launchers tell each other, so each host's file has the whole story."""

    # origin: the first step has ended.  began, ended, missed: of a cue, on one host.
    # failed: a process has ended badly.  restarted: its part of the job runs again.  gave_up: it will not.
    # resumed: a restarted host has finished a step, or is ready if it takes none.
    kind: Literal["origin", "began", "ended", "missed", "failed", "restarted", "resumed", "gave_up"]
    host: str  # where it happened
    time: float  # on the clock of the host whose file this is
    cue: NotRequired[int]  # its index; of a failure, that of the kill that caused it
    what: NotRequired[str]  # the cue's
    due: NotRequired[float]  # when the cue was to begin, on the same clock; it tells its rounds apart
    step: NotRequired[int]  # the job's progress then
    why: NotRequired[str]  # it was missed, failed or given up, as a sentence's part
    seen: NotRequired[dict[str, float]]  # what was read back: processes, stopped_s, read_back, bytes...


class ProvenEvent(TypedDict):
    """An event in a run's result."""

    what: str
    name: str
    host: str | None
    source: Literal["asked", "drawn", "trace"]
    asked_s: float | None  # for an event at a step, when that step ended; None if it never did
    asked_step: int | None
    happened_s: float | None  # on the last of its hosts; None if it did not happen
    happened_step: int | None
    ended_s: float | None
    value: float | None
    measured: float | None  # beside `value`
    stall_s: float | None  # the longest that it held up a step of a rank that lived through it


class LostTime(TypedDict):
    detecting: float
    restarting: float
    repeating: float
    slowed: float


class Verdict(TypedDict):
    occurrence: list[int]  # the cue's index and its round
    event: ProvenEvent
    objections: list[str]


class TimeAccount(TypedDict):
    pace_s: float
    useful_s: float
    unsure_s: float  # of that, since it is not known how long the disturbed steps would have taken
    lost_s: LostTime


class StepAccount(TypedDict):
    """What became of one rank's steps, and of its time between `began_s` and `ended_s`."""

    began_s: float
    ended_s: float
    down_since_s: float | None  # if it failed after its last step
    is_numbered: bool
    doubt: str | None  # why the next four are not known
    repeated_steps: int
    warmup_s: float
    kept_steps: int  # after the warm-up
    time: TimeAccount | None  # None too if no pace is known


class HostTimeline(TypedDict):
    origin: float | None  # None if the job took no step
    verdicts: list[Verdict]
    restarted: list[float]  # by its launcher
    restarted_itself: list[float]
    unasked: list[str]  # its faults that no event caused
    gave_up: str | None  # why the job was
    account: StepAccount | None


class Recovery(TypedDict, total=False):
    """What events and restarts add to a result. A run with neither has none of it."""

    events: list[ProvenEvent]
    restarts: int
    unasked_failures: int  # that no event caused
    restarted_s: list[float]  # when each one began
    repeated_steps: int | None
    goodput: float | None  # from 0 to 1
    goodput_by_host: dict[str, float] | None
    lost_s: LostTime | None  # it adds up to `elapsed_s` times what `goodput` lacks
    elapsed_s: float | None
    undisturbed_step_ms: float | None
    origins: dict[str, float]  # the timeline's, on each host's own clock
