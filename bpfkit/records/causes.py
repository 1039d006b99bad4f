"""The usual causes of a first run's failure, known by what the libraries print. They only add advice."""

import re

_CAUSES = {
    r"Failed to find C compiler|No working C\+\+ compiler found": (
        "torch.compile and Triton need a compiler; `bpfkit image build torch` adds one"
    ),
    r"no kernel image is available": (
        "this build has no kernels for these GPUs; `bpfkit doctor` compares the two"
    ),
    r"NVIDIA driver on your system is too old|CUDA driver version is insufficient": (
        "the host's driver is too old for this CUDA; use an image for an older one"
    ),
    r"(insufficient|are out of|unable to allocate) shared memory|shared memory segment /dev/shm": (
        "shared memory ran out; raise --shm-size"
    ),
    r"bpfkit: the role \w+ was not ready within": "its role was not ready in time",
}


def likely_cause(log_tail: str) -> str | None:
    return next((cause for words, cause in _CAUSES.items() if re.search(words, log_tail)), None)
