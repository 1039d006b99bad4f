"""Guards the files that `bpfkit report` is asked to write."""

from collections.abc import Iterable
from pathlib import Path

from bpfkit.errors import InputError

_TRACE_SUFFIXES = (".json", ".gz", ".zst")


def check_output(output: Path, inputs: Iterable[str]) -> None:
    """Refuse a file in a missing folder, and one that may be a trace.

    `report --html trace.json` is an easy slip, and takes the trace for the page's name.
    """
    if not output.parent.is_dir():
        raise InputError(f"{output}: there is no folder {output.parent}")
    is_input = any(output.resolve() == Path(name).resolve() for name in inputs)
    if is_input or (output.exists() and output.suffix in _TRACE_SUFFIXES):
        raise InputError(f"{output} may be a trace, so it is not overwritten; name another output")


def check_not_a_sweeps_own(output: Path) -> None:
    file = output.resolve()
    if file.name in ("results.csv", "report.html") and file.with_name("sweep.json").exists():
        raise InputError(f"{output} is the sweep's own, for the target that it ran with; name another output")
