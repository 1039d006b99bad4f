"""What the queue asks of a host."""

from typing import TypedDict

from bpfkit.protocol.files import CheckpointListing
from bpfkit.protocol.jobs import Followed, FollowRequest, JobState, Started


class SurveyRequest(TypedDict):
    thorough: bool


class Survey(TypedDict):
    gpus: list[int]
    gpus_present: int
    users: list[tuple[int, str]]  # each busy GPU, and who uses it
    cores: int
    memory_bytes: int


class TendRequest(FollowRequest):
    clock: float | None  # from the host's last reply
    fresh_s: float
    preempt: bool


class Tended(Followed):
    clock: float


class SettledStart(JobState):
    start: Started | None


class CheckpointChanges(TypedDict):
    written: CheckpointListing  # with the folders that hold it
    deleted: list[str]
