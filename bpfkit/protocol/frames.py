"""The envelopes around requests and replies. Their contents have the types of the operation named."""

from collections.abc import Mapping
from typing import TypedDict

from bpfkit.protocol.hosts import HostSettings, Trouble


class Call(TypedDict):
    op: str
    host: HostSettings
    request: Mapping[str, object]


class Frame(TypedDict, total=False):
    """It has one key. A call gets any number of events and pieces of data, then a reply or an error."""

    event: Mapping[str, object]
    data: int  # so many bytes follow
    reply: Mapping[str, object]
    error: Trouble


class Handover(TypedDict):
    """A call that the command line leaves for an Ansible task, with what its session knows of the host."""

    call: Call
    python: str
    is_root: bool
    python_tag: str | None
