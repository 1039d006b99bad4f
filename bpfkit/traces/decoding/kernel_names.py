"""Tells communication kernels by their names."""

import re

_NCCL_AND_ITS_FORKS = re.compile(r"(void )?(nccl|rccl|msccl).*kernel", re.IGNORECASE)
# Each is matched from the start of a function's name, or of one of its namespaces.
_OF_OTHER_LIBRARIES = (
    # vLLM and SGLang, with the all-reduces that they take from AITER, FlashInfer and MSCCL++
    r"cross_device_reduce_",
    r"allreduce_(prototype_|fusion_kernel|LL_)",
    r"all_reduce_(\w+_)?kernel",
    r"(one|two)shotAllreduce",
    r"mscclpp::",
    # DeepEP, whose layouts and epilogues are local work
    r"(deep_ep|hybrid_ep|dpsk::ep)::(\w+::)*(cached_|hybrid_)?(notify|dispatch|combine|barrier|device_sync)"
    r"(?!\w*epilogue)",
    # NVSHMEM
    r"nvshmemi_(proxy|signal|reduce)_",
    r"\w+_on_stream_kernel",
    # torch's symmetric memory
    r"_?(multimem|one_shot|two_shot)_\w*(reduce|all_gather|broadcast)\w*_kernel",
    r"c10d::(\w+::)*(barrier_kernel|(put|wait)_signal_kernel|allToAllV|exchangeSplitAndOffset)",
)
_OTHER_LIBRARIES = re.compile(f"(^|::)({'|'.join(_OF_OTHER_LIBRARIES)})")


def function_of(name: str) -> str:
    """Reduce a kernel's signature to its qualified name, as a compute kernel's types can hold any word."""
    signature = name.removeprefix("void ").replace("(anonymous namespace)::", "")
    return re.split(r"[<(]", signature, maxsplit=1)[0]


def communicates(kernel: str) -> bool:
    """Tell whether a kernel moves data between ranks, or waits for another rank."""
    return bool(_NCCL_AND_ITS_FORKS.match(kernel) or _OTHER_LIBRARIES.search(function_of(kernel)))
