"""What the readers of cluster logs share."""

import json
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from bpfkit.config.sheet import read_whole
from bpfkit.errors import InputError
from bpfkit.sched.job_trace import JobTrace, TraceJob, numbered

Record = TypeVar("Record")


def load_json(path: Path) -> Any:
    try:
        return json.loads(read_whole(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg})") from None
    except RecursionError:
        raise InputError(f"{path}: nested too deeply to be a job log") from None


def convert(
    path: Path, records: Iterable[tuple[str, Record]], to_job: Callable[[Record], TraceJob | str]
) -> JobTrace:
    """Make a trace of a log's records, each of which comes with its place in the file.

    `to_job` gives a job, or the reason to skip the record.
    """
    trace = JobTrace()
    for place, record in records:
        try:
            job = to_job(record)
        except KeyError as error:
            raise InputError(f"{path}, {place}: has no {error.args[0]}") from None
        except (AttributeError, TypeError) as error:
            raise InputError(f"{path}, {place}: a value has the wrong type ({error})") from None
        except ValueError as error:
            raise InputError(f"{path}, {place}: {error}") from None
        if isinstance(job, str):
            trace.skipped[job] += 1
        else:
            trace.jobs.append(job)
    trace.jobs = numbered(trace.jobs)
    return trace


def moment(text: str | None) -> float | None:
    """Read a time as seconds since 1970. One with no zone is taken as UTC, wherever it is read."""
    if text is None or text.lower() in ("", "none", "unknown"):
        return None
    if text.isdecimal():
        return float(text)
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a time such as 2024-03-01T12:00:00") from None
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
