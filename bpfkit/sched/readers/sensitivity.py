"""Sensitivity tables: a model's measured speed at each number of cores and gigabytes per GPU."""

from collections.abc import Iterable
from pathlib import Path
from statistics import fmean

from bpfkit.config.sheet import Sheet
from bpfkit.errors import InputError
from bpfkit.sched.models import MODELS, Model, measured_model

_COLUMNS = ("model", "cores_per_gpu", "mem_gb_per_gpu", "speed")


def read_sensitivity(path: Path) -> dict[str, Model]:
    """Read a table's models, by name in lower case.

    Repeated points are averaged, and a point with no speed is a gap.
    """
    table = Sheet(
        path, dict.fromkeys(_COLUMNS, ()), set(_COLUMNS).issubset, f"the header {','.join(_COLUMNS)}"
    )
    if commented := table.commented_rows():
        raise commented[0].error("this row starts with #; delete the row, or the #")
    measured: dict[str, dict[tuple[float, float], list[float]]] = {}
    for row in table:
        if not row.text("model"):
            raise row.error("model is empty")
        point = row.number("cores_per_gpu", above_zero=True), row.number("mem_gb_per_gpu", above_zero=True)
        if speed := row.optional_number("speed", above_zero=True):
            measured.setdefault(row.text("model").lower(), {}).setdefault(point, []).append(speed)
    if not measured:
        raise InputError(f"{path}: holds no measured speed")
    return {
        name: measured_model(
            name,
            {point: fmean(speeds) for point, speeds in points.items()},
            MODELS[name].iter_time_s if name in MODELS else None,
        )
        for name, points in measured.items()
    }


def known_models(tables: Iterable[Path]) -> dict[str, Model]:
    """Gather the built-in models and those of the tables. A table replaces a model of the same name."""
    return MODELS | {name: model for path in tables for name, model in read_sensitivity(path).items()}
