"""Finds which stream each wait in an export was for."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Container, Iterator

from bpfkit.traces.decoding.device_steps import SyncRecord
from bpfkit.traces.readers._nsys_export import EVENTS, SYNCS, Export, stream_track
from bpfkit.traces.spans import Track

_HOST_FOR_EVENT, _STREAM_FOR_EVENT, _HOST_FOR_STREAM = 1, 2, 3


def find_syncs(export: Export, process: int, blocking: Container[int]) -> Iterator[SyncRecord]:
    """`blocking` has the ids of the calls that block, as a mere query of an event leaves a row too."""
    marks = defaultdict[int, list[tuple[int, Track]]](list)
    for call, device, stream, event in export.in_order_of_calls(
        EVENTS, process, "deviceId, streamId, eventId"
    ):
        marks[event].append((call, stream_track(device, stream)))
    waits = export.in_order_of_calls(SYNCS, process, "deviceId, streamId, eventId, syncType")
    for call, device, stream, event, kind in waits:
        own = stream_track(device, stream)
        earlier = bisect_left(marks[event], (call,))  # An event may be recorded again and again.
        if kind == _HOST_FOR_STREAM and call in blocking:
            yield SyncRecord(call, None, own, call)
        elif earlier and (kind == _STREAM_FOR_EVENT or (kind == _HOST_FOR_EVENT and call in blocking)):
            marked_by, awaited = marks[event][earlier - 1]
            yield SyncRecord(call, own if kind == _STREAM_FOR_EVENT else None, awaited, marked_by)
