"""Events in Chrome's format, their way into the table of spans, and their way back out of it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from bpfkit.traces.decoding.stream import NotATrace
from bpfkit.traces.spans import (
    ON_DEVICE,
    UNKNOWN,
    Ints,
    Numbering,
    SpanKind,
    StepSpan,
    Trace,
    TraceOrigin,
    Track,
)

LATEST_US = 4e15
LONGEST_RECORDING_US = 30 * 86400e6
_SPANS_IN_A_PIECE = 10_000


class Args(msgspec.Struct, frozen=True, gc=False):
    """The arguments that some reader needs. Profilers are loose about types, so readers check them."""

    # torch.profiler
    correlation: int = UNKNOWN
    stream: Any = None
    wait_on_stream: Any = None
    event_record: Any = msgspec.field(default=None, name="wait_on_cuda_event_record_corr_id")
    collective: Any = msgspec.field(default=None, name="Collective name")
    elements_in: Any = msgspec.field(default=None, name="In msg nelems")
    elements_out: Any = msgspec.field(default=None, name="Out msg nelems")
    group: Any = msgspec.field(default=None, name="Process Group Name")
    group_ranks: Any = msgspec.field(default=None, name="Process Group Ranks")
    group_size: Any = msgspec.field(default=None, name="Group size")
    sequence: Any = msgspec.field(default=None, name="Seq")
    destination: Any = msgspec.field(default=None, name="Dst Rank")
    source: Any = msgspec.field(default=None, name="Src Rank")
    scalars: msgspec.Raw = msgspec.field(default=msgspec.Raw(b"[]"), name="Concrete Inputs")
    input_dims: msgspec.Raw = msgspec.field(default=msgspec.Raw(b"[]"), name="Input Dims")
    input_types: msgspec.Raw = msgspec.field(default=msgspec.Raw(b"[]"), name="Input type")
    # Horovod
    dtype: Any = None
    shape: Any = None
    epoch_us: Any = msgspec.field(default=None, name="start_time_since_epoch_in_micros")
    # JAX
    hlo_op: Any = None
    correlation_id: Any = None
    step_num: Any = None
    device_ordinal: Any = None
    # Metadata
    name: Any = None


class Event(msgspec.Struct, gc=False):
    """An event with only the fields that readers need, which makes it quick to decode."""

    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = float("nan")
    dur: float = float("nan")
    args: Args = Args()


class ChromeEvent(msgspec.Struct, gc=False, omit_defaults=True):
    """An event with all that Perfetto shows of it, for `merge`."""

    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float | None = None
    dur: float | None = None
    id: int | str | None = None
    bp: str | None = None
    s: str | None = None
    cname: str | None = None
    args: msgspec.Raw = msgspec.Raw(b"{}")


def events_of_spans(trace: Trace) -> Iterator[list[ChromeEvent]]:
    """Turn a table's spans into events, piece by piece."""
    columns = (trace.start, trace.end, trace.kind, trace.name, trace.track)
    for first in range(0, len(trace.start), _SPANS_IN_A_PIECE):
        rows = zip(*(column[first : first + _SPANS_IN_A_PIECE].tolist() for column in columns), strict=True)
        yield [
            ChromeEvent(
                ph="X",
                cat=SpanKind(kind).name.lower(),
                name=trace.names[name],
                pid=trace.tracks[track][0],
                tid=trace.tracks[track][1],
                ts=(start - trace.origin.base_ns) / 1000,
                dur=(end - start) / 1000,
            )
            for start, end, kind, name, track in rows
        ]


def count(value: object) -> int:
    """Read a field that should be a whole number of plausible size. Anything else is UNKNOWN."""
    if isinstance(value, str) and value.isdecimal() and len(value) < 16:
        return int(value)
    return value if type(value) is int and 0 <= value < 10**15 else UNKNOWN


def is_timed(event: Event) -> bool:
    return abs(event.ts) < LATEST_US and 0 <= event.dur < LONGEST_RECORDING_US


def to_ns(us: float) -> int:
    """Convert microseconds exactly, which multiplying a Unix time by 1000 in floating point would not."""
    whole = int(us)
    return whole * 1000 + round((us - whole) * 1000)


def _all_to_ns(us: NDArray[np.float64]) -> Ints:
    whole = us.astype(np.int64)
    return whole * 1000 + np.rint((us - whole) * 1000).astype(np.int64)


class BuiltTable(NamedTuple):
    trace: Trace
    correlation: Ints  # Each row's id, which ties device work to the call that launched it.
    places: Ints  # Each row's place among the spans that were added.


class TableBuilder:
    """Collects spans in arrays, so that no decoded event outlives its piece."""

    def __init__(self) -> None:
        # This runs for every span, so one look-up stands for the category, the name and the track.
        self._sorts = Numbering[tuple[str, str, int | str, int | str]]()
        self._kinds = np.empty(0, dtype=np.int8)
        self._pieces: list[tuple[NDArray[Any], ...]] = []

    def add(self, spans: Sequence[Event], classify: Callable[[Event], SpanKind]) -> NDArray[np.int8]:
        """Add spans, and return their kinds. `classify` sees only the first span of each name on a track."""
        sorts = self._sorts
        size = len(spans)
        sort = np.fromiter([sorts[span.cat, span.name, span.pid, span.tid] for span in spans], np.int32, size)
        if len(sorts) > len(self._kinds):
            numbers, firsts = np.unique(sort, return_index=True)
            kinds = [classify(spans[row]) for row in firsts[numbers >= len(self._kinds)]]
            self._kinds = np.append(self._kinds, np.array(kinds, dtype=np.int8))
        try:
            correlation = np.fromiter([span.args.correlation for span in spans], np.int64, size)
        except OverflowError:
            correlation = np.fromiter([count(span.args.correlation) for span in spans], np.int64, size)
        ts = np.fromiter([span.ts for span in spans], np.float64, size)
        dur = np.fromiter([span.dur for span in spans], np.float64, size)
        self._pieces.append((ts, dur, sort, correlation))
        return self._kinds[sort]

    def finish(self, origin: TraceOrigin) -> BuiltTable:
        """Build the table, without the spans whose times are impossible."""
        if not self._sorts:
            raise NotATrace("it holds no spans")
        ts, dur, sort, correlation = (np.concatenate(column) for column in zip(*self._pieces, strict=True))
        self._pieces.clear()
        kept = np.flatnonzero(_plausible(ts, dur, np.isin(self._kinds, ON_DEVICE)[sort]))
        if not len(kept):
            raise NotATrace("none of its spans has a usable time")
        sort = sort[kept]
        labels = Numbering[tuple[str, int]]()
        tracks = Numbering[Track]()
        sorts = list(zip(self._sorts, self._kinds.tolist(), strict=True))
        label = np.array([labels[name, kind] for (_, name, _, _), kind in sorts], dtype=np.int32)
        track = np.array([tracks[pid, tid] for (_, _, pid, tid), _ in sorts], dtype=np.int32)
        start = _all_to_ns(ts[kept]) + origin.base_ns
        trace = Trace(
            origin,
            start=start,
            end=start + _all_to_ns(dur[kept]),
            issued=start,
            kind=self._kinds[sort],
            name=label[sort],
            track=track[sort],
            names=[name for name, _ in labels],
            tracks=list(tracks),
        )
        if len(kept) < len(ts):
            trace.notes.append(f"spans with an impossible time that were left out: {len(ts) - len(kept):,}")
        return BuiltTable(trace, correlation[kept], kept)


def _plausible(
    ts: NDArray[np.float64], dur: NDArray[np.float64], on_device: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    timed = (np.abs(ts) < LATEST_US) & (dur >= 0) & (dur < LONGEST_RECORDING_US)
    stamped = ts[timed & (ts != 0)]
    if len(stamped):
        timed &= np.abs(ts - np.median(stamped[:: len(stamped) // 1000 + 1])) < LONGEST_RECORDING_US
        if stamped.min() > 1e6:  # CUPTI gives 0 to a kernel that it failed to time.
            timed &= ~(on_device & (ts == 0))
    return timed


def infer_steps(trace: Trace, ends_by_tensor: Iterable[list[int]]) -> None:
    """Give steps to a trace that marks none, from the fact that each gradient is reduced once in a step."""
    series = sorted((ends for ends in ends_by_tensor if len(ends) > 1), key=len)
    if series:
        usual = len(series[len(series) // 2])
        last_to_finish = max((sorted(ends) for ends in series if len(ends) == usual), key=sum)
        trace.steps = [StepSpan(number, *edges) for number, edges in enumerate(pairwise(last_to_finish), 1)]
        trace.notes.append("it marks no steps, so they run from one reduction of a gradient to its next")
