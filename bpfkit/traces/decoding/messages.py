"""The names and sizes of collectives, which every library spells in its own way."""

import math
import re
from functools import lru_cache

from bpfkit.traces.decoding.events import count
from bpfkit.traces.decoding.kernel_names import function_of
from bpfkit.traces.spans import UNKNOWN

# In order: `reduce` is part of several others.
_OPS = {
    "reduce_scatter": "reducescatter|psumscatter",
    "all_reduce": "allreduce|crossdevicereduce|psum|pmax|pmin",
    "all_gather": "allgather",
    "all_to_all": "alltoall",
    "broadcast": "broadcast|bcast",
    "barrier": "barrier",
    "send_recv": "sendrecv|permute",
    "send": "send",
    "recv": "recv",
    "reduce": "reduce",
    "gather": "gather",
    "scatter": "scatter",
}
_BYTES_OF_TYPE = {
    "bool": 1, "byte": 1, "char": 1, "signedchar": 1, "unsignedchar": 1,
    "half": 2, "short": 2, "shortint": 2,
    "float": 4, "int": 4, "unsignedint": 4,
    "double": 8, "long": 8, "longint": 8, "longlong": 8, "complexfloat": 8,
    "complexdouble": 16,
}  # fmt: skip
UNNAMED = "unnamed"
POINT_TO_POINT = ("send", "recv", "send_recv")


@lru_cache(maxsize=1024)
def op_in(name: str) -> str:
    """Find the operation that a kernel's or a call's name speaks of."""
    letters = re.sub("[^a-z]", "", function_of(name).lower())
    return next((op for op, spellings in _OPS.items() if re.search(spellings, letters)), UNNAMED)


@lru_cache(maxsize=256)
def _element_bytes(dtype: str) -> int:
    name = dtype.removeprefix("c10::").lower()
    if bits := re.search(r"(?:float|int|complex)(8|16|32|64|128)(?!\d)", name):
        return int(bits[1]) // 8
    return _BYTES_OF_TYPE.get(re.sub("[^a-z]", "", name), UNKNOWN)


def tensor_bytes(shape: object, dtype: object) -> int:
    if not isinstance(shape, list) or not isinstance(dtype, str):
        return UNKNOWN
    factors = [_element_bytes(dtype), *map(count, shape)]
    return UNKNOWN if UNKNOWN in factors else count(math.prod(factors))
