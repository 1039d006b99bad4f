"""Slurm's accounting, from `sacct --parsable2` or `sacct --json`."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from bpfkit.config.sheet import read_whole
from bpfkit.errors import InputError
from bpfkit.sched.job_trace import JobTrace, TraceJob
from bpfkit.sched.readers.cluster_logs import convert, load_json, moment
from bpfkit.sched.readers.jobs_csv import ReadOptions

_COMMAND = "sacct -a -X -P -S 2025-01-01 -o JobID,User,Submit,Start,End,Elapsed,State,AllocTRES"
_TRES_COLUMNS = ("alloctres", "reqtres")
_GRES_COLUMNS = ("allocgres", "reqgres")
_UNFINISHED = ("PENDING", "RUNNING", "SUSPENDED")


def read_sacct(path: Path, options: ReadOptions) -> JobTrace:
    return convert(path, _rows(path), _job_from_row)


def read_sacct_json(path: Path, options: ReadOptions) -> JobTrace:
    document = load_json(path)
    if not isinstance(document, dict) or not isinstance(document.get("jobs"), list):
        raise InputError(f"{path}: has no list of jobs, as the output of `sacct --json` would")
    jobs = enumerate(document["jobs"], start=1)
    return convert(path, ((f"job {number}", job) for number, job in jobs), _job_from_json)


def _rows(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the rows of jobs and of their steps. sacct quotes nothing, so this is not CSV."""
    header: list[str] = []
    above_header: dict[int, int] = {}  # the first line with each number of cells
    for number, line in enumerate(read_whole(path).split("\n"), start=1):
        cells = [cell.strip() for cell in line.split("|")]
        if not header:
            header = _header(cells, f"{path}, line {number}")
            if header and (stray := above_header.get(len(header))):
                raise InputError(
                    f"{path}, line {stray}: this row is above the header, which is on line {number}"
                )
            above_header.setdefault(len(cells), number)
        elif any(cells) and [cell.lower() for cell in cells] != header:
            # A job's name or command line may itself hold the delimiter.
            free_text = next((header.index(c) for c in ("submitline", "jobname") if c in header), None)
            if free_text is not None and len(cells) > len(header):
                del cells[free_text : free_text + len(cells) - len(header)]
            if len(cells) != len(header):
                raise InputError(f"{path}, line {number}: {len(cells)} cells under {len(header)} headings")
            row = dict(zip(header, cells, strict=True))
            row.setdefault("jobid", row.get("jobidraw", ""))
            yield f"line {number}", row
    if not header:
        raise InputError(f"{path}: has no header with JobID between | marks. Export it with: {_COMMAND}")


def _header(cells: list[str], place: str) -> list[str]:
    """Give the columns' names in lower case, or none if this line is not the header."""
    names = [cell.lower() for cell in cells]
    if not {"jobid", "jobidraw"} & set(names):
        return []
    needs = {
        "Submit": "submit" in names,
        "Elapsed": "elapsed" in names or "elapsedraw" in names or {"start", "end"} <= set(names),
        "AllocTRES": any(name in names for name in _TRES_COLUMNS + _GRES_COLUMNS),
    }
    if missing := [name for name, present in needs.items() if not present]:
        raise InputError(f"{place}: has no {' or '.join(missing)} column. Export it with: {_COMMAND}")
    return names


def _job_from_row(row: dict[str, str]) -> TraceJob | str:
    if "." in row["jobid"]:
        return "listed as a step of another"
    if row.get("state", "").upper().startswith(_UNFINISHED):
        return "that had not ended"
    return _job(row["jobid"], row.get("user", ""), moment(row["submit"]), _gpus_in_row(row), _elapsed_s(row))


def _job_from_json(record: Any) -> TraceJob | str:
    time = record["time"]
    resources = record["tres"]["allocated"] or record["tres"].get("requested", ())
    if not time["end"]:
        return "that had not ended"
    gpus = _count_gpus((f"{item['type']}/{item.get('name')}", int(item["count"])) for item in resources)
    user = str(record.get("user") or "")
    return _job(str(record["job_id"]), user, float(time["submission"]), gpus, float(time["elapsed"]))


def _job(name: str, user: str, submitted: float | None, gpus: int, elapsed_s: float) -> TraceJob | str:
    if submitted is None or elapsed_s <= 0:
        return "that never ran"
    if gpus <= 0:
        return "with no GPU"
    return TraceJob(0, submitted, gpus, elapsed_s, user=user, name=name)


def _gpus_in_row(row: dict[str, str]) -> int:
    for column in _TRES_COLUMNS:
        pairs = re.findall(r"(gres/gpu[^=,]*)=(\d+)", row.get(column, ""))
        if gpus := _count_gpus((name, int(count)) for name, count in pairs):
            return gpus
    for column in _GRES_COLUMNS:  # Before Slurm 20.11. The request is per node.
        if match := re.search(r"\bgpu(?::[^:,]+)?:(\d+)\b", row.get(column, "")):
            nodes = int(row.get("nnodes") or 1) if column == "reqgres" else 1
            return int(match[1]) * nodes
    return 0


def _count_gpus(resources: Iterable[tuple[str, int]]) -> int:
    """Count a job's GPUs once. Slurm may list them twice: as gres/gpu, and by type as gres/gpu:a100."""
    counts = dict(resources)
    return counts.get("gres/gpu") or sum(n for name, n in counts.items() if name.startswith("gres/gpu:"))


def _elapsed_s(row: dict[str, str]) -> float:
    if text := row.get("elapsed"):
        match = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", text)
        if not match:
            raise ValueError(f"Elapsed is {text!r}, not [DD-]HH:MM:SS")
        days, hours, minutes, seconds = map(float, match.groups("0"))
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if text := row.get("elapsedraw"):
        return int(text)
    start = moment(row.get("start"))
    end = moment(row.get("end"))
    return 0 if start is None or end is None else end - start
