"""The requests that a client sends to the queue's server, and the replies that it gets.

Requests are Structs, because the server checks them. Replies are TypedDicts, because `--json` prints them as
they came.
"""

from typing import Annotated, Literal, NotRequired, TypedDict

from msgspec import Meta, Struct

from bpfkit.sched.queue.entries import Ending, JobState
from bpfkit.sched.queue.submission import CodeFile, Submission

# Each request carries this, and a server refuses any other. Raise it when a message changes.
VERSION = 2

JobId = Annotated[int, Meta(ge=0, lt=1 << 62)]
HostState = Literal["up", "down", "drained"]


class ClientRequest(Struct, kw_only=True, tag_field="verb", forbid_unknown_fields=True):
    """The base of all requests. On the socket, `verb` tells them apart."""


class SubmitRequest(ClientRequest, tag="submit"):
    submission: Submission
    files: dict[str, CodeFile] | None = None
    dry_run: bool = False


class LsRequest(ClientRequest, tag="ls"):
    ids: tuple[JobId, ...] = ()
    everything: bool = False


class CancelRequest(ClientRequest, tag="cancel"):
    ids: tuple[JobId, ...]
    dry_run: bool = False


class LogsRequest(ClientRequest, tag="logs"):
    """The logs come as `LogsPart`s, and an empty one ends them."""

    id: JobId
    rank: int | None = None
    follow: bool = False


class HistoryRequest(ClientRequest, tag="history"):
    pass


class JoinRequest(ClientRequest, tag="join"):
    hosts: tuple[str, ...]
    dry_run: bool = False


class DrainRequest(ClientRequest, tag="drain"):
    hosts: tuple[str, ...]
    now: bool = False
    dry_run: bool = False


AnyRequest = (
    SubmitRequest | LsRequest | CancelRequest | LogsRequest | HistoryRequest | JoinRequest | DrainRequest
)


class SeatView(TypedDict):
    host: str
    gpus: list[int]
    cores: float
    memory_gb: float


class RunView(TypedDict):
    run: str
    path: str
    hosts: list[str]
    ending: Ending | None


class _JobFacts(TypedDict):
    state: JobState
    name: str | None
    user: str
    command: list[str]
    gpus: int
    priority: int
    preemptible: bool
    preemptions: int
    interruptions: int
    step: int | None
    steps: int | None
    submitted: float
    ended: float | None
    jct_s: float | None
    run_s: float
    exit_code: int | None
    # Of a job that has finished: whether its last run is valid, and why not.
    valid: bool | None
    reasons: list[str]
    detail: str
    hosts: list[SeatView]
    runs: list[RunView]


class JobView(_JobFacts):
    id: int


class StrangerView(TypedDict):
    """A GPU on which something runs that the queue did not start."""

    gpu: int
    user: str


class HostView(TypedDict):
    host: str
    state: HostState
    runtime: str | None
    gpus: int
    real_gpus: bool
    cores: float
    memory_gb: float
    strangers: list[StrangerView]
    problem: str | None
    # Only a queue that is being served has these.
    free_gpus: NotRequired[int]
    jobs: NotRequired[list[int]]


class LogView(TypedDict):
    run: str
    host: str
    file: str
    text: str


class SubmitReply(_JobFacts):
    id: int | None  # None in a dry run


class LsReply(TypedDict):
    jobs: list[JobView]
    hosts: list[HostView]
    fault: str | None  # of a user's policy


class CancelReply(TypedDict):
    jobs: list[JobView]


class LogsPart(TypedDict, total=False):
    piece: LogView
    note: str


class HistoryReply(TypedDict):
    jobs: list[dict[str, object]]  # the fields of each `TraceJob`
    skipped: dict[str, int]
    notes: list[str]


class HostsReply(TypedDict):
    hosts: list[HostView]


class SendFilesReply(TypedDict):
    """The server has accepted a submission so far, and waits for its files."""

    send_files: bool


class ErrorReply(TypedDict):
    error: str
    bad_input: bool


AnyReply = SubmitReply | LsReply | CancelReply | LogsPart | HistoryReply | HostsReply | ErrorReply
