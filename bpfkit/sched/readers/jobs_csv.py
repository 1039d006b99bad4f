"""Our CSV of jobs, which also covers those of Tiresias, Chronus, Helios and Acme, and Synergy's traces."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bpfkit.common.spelling import suggestion
from bpfkit.config.dates import is_date, read_dates
from bpfkit.config.sheet import Sheet, SheetRow
from bpfkit.errors import InputError
from bpfkit.sched.job_trace import JobTrace, TraceJob
from bpfkit.sched.models import MODELS, Model

_COLUMNS = {
    "job_id": ("id",),
    "model": ("model_name",),
    "arrival_s": ("arrival", "arrival_time", "submit_time"),
    "gpus": ("num_gpu", "num_gpus", "gpu_num"),
    "duration_s": ("duration",),
    "iterations": (),
    "iter_time_s": (),
    "cores_per_gpu": (),
    "mem_gb_per_gpu": (),
    "preemptible": (),
    "user": (),
    "name": (),
}
_SYNERGY_COLUMNS = ("job_id", "model", "arrival_s", "iterations", "gpus")
# Unix times fit. Much beyond them, a float no longer resolves the clock's microseconds.
_LATEST_S = 4e9
_SPREADSHEET_DAYS = (40179, 51136)  # From 2010 to 2040.
_YES_OR_NO = dict.fromkeys(("", "true", "yes", "1"), True) | dict.fromkeys(("false", "no", "0"), False)


@dataclass(frozen=True)
class ReadOptions:
    models: Mapping[str, Model] = field(default_factory=lambda: MODELS)
    # Whether the trace's own models count. If not, an unknown one is no error.
    keep_models: bool = True
    # The length of one unit of a CSV's arrivals and durations, where the user named it.
    time_unit_s: float | None = None


def read_csv(path: Path, options: ReadOptions) -> JobTrace:
    sheet = Sheet(
        path,
        _COLUMNS,
        lambda found: {"arrival_s", "gpus"} <= found and bool({"duration_s", "iterations"} & found),
        "a header with arrival_s, gpus and either duration_s or iterations",
    )
    trace = _read(sheet, options)
    counted_in_units = "duration_s" if _is_dated(sheet) else "arrival_s"
    heading = sheet.header[sheet.positions[counted_in_units]] if counted_in_units in sheet.positions else None
    if options.time_unit_s is None and heading and not heading.lower().rstrip(")").endswith("s"):
        if _may_be_day_numbers([job.arrival_s for job in trace.jobs]):
            raise InputError(
                f"{path}: {heading} may hold a spreadsheet's dates, saved as numbers of days. "
                "Format the column as dates and save it again, or give --time-unit s"
            )
        trace.notes.append(f"{heading} is read as seconds; --time-unit says otherwise")
    return trace


def read_synergy(path: Path, options: ReadOptions) -> JobTrace:
    columns = dict.fromkeys(_SYNERGY_COLUMNS, ())
    return _read(Sheet(path, columns, None, f"rows of {','.join(_SYNERGY_COLUMNS)}"), options)


def _read(sheet: Sheet, options: ReadOptions) -> JobTrace:
    """Read the rows as jobs.

    They keep their ids if all are numbers, and are numbered by arrival otherwise.
    """
    trace = JobTrace()
    ids: list[str] = []
    first_line: dict[str, int] = {}
    for row, arrival_s in _arrivals(_with_gpus(sheet, trace), options.time_unit_s or 1, _is_dated(sheet)):
        job_id = _job_id(row)
        if job_id and job_id in first_line:
            raise row.error(f"job_id {job_id} is already on line {first_line[job_id]}")
        first_line[job_id] = row.line
        ids.append(job_id)
        trace.jobs.append(_job(row, arrival_s, options))
    if commented := sheet.commented_rows():
        trace.skipped["commented out with #"] = len(commented)
    pairs = list(zip(ids, trace.jobs, strict=True))
    if all(job_id.isdecimal() for job_id in ids):
        trace.jobs = [job._replace(job_id=int(job_id)) for job_id, job in pairs]
    else:
        pairs.sort(key=lambda pair: pair[1].arrival_s)
        trace.jobs = [job._replace(job_id=n, name=job.name or label) for n, (label, job) in enumerate(pairs)]
    return trace


def _with_gpus(sheet: Sheet, trace: JobTrace) -> Iterator[SheetRow]:
    for row in sheet:
        if row.whole_number("gpus") == 0:
            trace.skipped["with no GPU"] += 1
        else:
            yield row


def _may_be_day_numbers(arrivals: Sequence[float]) -> bool:
    first, last = _SPREADSHEET_DAYS
    return all(first <= value <= last for value in arrivals) and any(value % 1 for value in arrivals)


def _is_dated(sheet: Sheet) -> bool:
    first = next(iter(sheet), None)
    return first is not None and is_date(first.text("arrival_s"))


def _arrivals(rows: Iterable[SheetRow], unit_s: float, is_dated: bool) -> Iterator[tuple[SheetRow, float]]:
    """Give each row its arrival. Dates count from the earliest, as the times of a log do."""
    if not is_dated:
        return ((row, row.number("arrival_s") * unit_s) for row in rows)
    rows = list(rows)
    moments = read_dates(rows, "arrival_s")
    earliest = min(moments, default=0)
    return ((row, moment - earliest) for row, moment in zip(rows, moments, strict=True))


def _job_id(row: SheetRow) -> str:
    text = row.text("job_id")
    value = row.sheet.number(text)
    return str(int(value)) if value is not None and value.is_integer() else text


def _job(row: SheetRow, arrival_s: float, options: ReadOptions) -> TraceJob:
    model = _model(row, options)
    duration_s, iterations, iter_time_s = _work(row, model, options.time_unit_s or 1)
    preemptible = _YES_OR_NO.get(row.text("preemptible").lower())
    if preemptible is None:
        raise row.error(f"preemptible is {row.text('preemptible')!r}; write true or false")
    if max(arrival_s, duration_s) > _LATEST_S:
        raise row.error(f"{max(arrival_s, duration_s):g} s is over a century; check --time-unit")
    return TraceJob(
        job_id=0,
        arrival_s=arrival_s,
        gpus=row.whole_number("gpus"),
        duration_s=duration_s,
        model=model.name if model and options.keep_models else None,
        iterations=iterations,
        iter_time_s=iter_time_s,
        cores_per_gpu=row.optional_number("cores_per_gpu", above_zero=True),
        mem_gb_per_gpu=row.optional_number("mem_gb_per_gpu", above_zero=True),
        preemptible=preemptible,
        user=row.text("user"),
        name=row.text("name"),
    )


def _model(row: SheetRow, options: ReadOptions) -> Model | None:
    name = row.text("model")
    model = options.models.get(name.lower())
    if name and model is None and options.keep_models:
        raise row.error(
            f"unknown model {name!r}. {suggestion(name, options.models)}\n"
            "Add a model with --sensitivity FILE, or replay the durations alone with --models none"
        )
    return model


def _work(row: SheetRow, model: Model | None, unit_s: float) -> tuple[float, int | None, float | None]:
    """Give the row's duration, and its iterations and their time if it states its work that way."""
    duration = row.optional_number("duration_s")
    iter_time_s = row.optional_number("iter_time_s", above_zero=True)
    if duration is None and iter_time_s is None and model is not None:
        iter_time_s = model.iter_time_s
    if iter_time_s is None or not row.text("iterations"):
        if duration is None:
            raise row.error("needs duration_s, or iterations with iter_time_s or a built-in model")
        return duration * unit_s, None, None
    iterations = row.whole_number("iterations")
    product = iterations * iter_time_s
    if duration is not None and abs(duration * unit_s - product) > max(0.01 * product, iter_time_s, 1):
        raise row.error(
            f"the duration is {duration * unit_s:g} s, but iterations x iter_time_s is {product:g} s. "
            "Empty the one that is wrong"
        )
    return product, iterations, iter_time_s
