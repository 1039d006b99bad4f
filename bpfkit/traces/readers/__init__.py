"""One reader for each profiler, chosen by what a file holds and never by its name."""

import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from bpfkit.traces.events import Event
from bpfkit.traces.readers import byteps, horovod, jax, torch
from bpfkit.traces.spans import Trace
from bpfkit.traces.stream import EventStream, NotATrace


def read_trace(path: Path, comm: Sequence[re.Pattern[str]] = ()) -> Trace:
    """Kernels and operators whose names match one of `comm` count as communication."""
    stream = EventStream(path, Event)
    if stream.field("bpfkitMerge"):
        raise NotATrace("it is the output of `bpfkit merge`")
    rest = (piece for piece in stream if piece)
    first = next(rest, [])
    pieces = chain([first], rest)
    if byteps.recognises(first):
        trace = byteps.read(pieces)
    elif horovod.recognises(first):
        trace = horovod.read(pieces)
        # Older Horovod never closes its list.
        stream.damage.unclosed &= stream.damage.lost > 0
    elif jax.recognises(first):
        trace = jax.read(pieces, comm)
    elif torch.recognises(first, stream):
        trace = torch.read(pieces, stream, comm)
    elif first:
        raise NotATrace("it is not from torch.profiler, JAX, Horovod or BytePS")
    else:
        raise NotATrace("; ".join(["it holds no events", *stream.damage.notes()]))
    trace.notes[:0] = stream.damage.notes()
    return trace
