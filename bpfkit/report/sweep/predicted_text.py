"""Predicted beside measured, in a sweep's sentences, table and notes."""

from collections.abc import Iterator

from bpfkit.common.format import counted, format_number
from bpfkit.report.sweep.predicted import Beside
from bpfkit.report.sweep.study import Study
from bpfkit.ui.table import Table, cell, figure_columns, text_columns


def sentences(study: Study) -> Iterator[str]:
    for forecast in study.forecasts.made:
        if tested := forecast.tested:
            inside = sum(bool(one.is_in_range) for one in tested)
            yield (
                f"Predicted from run {forecast.run.id} alone, at {study.describe_varied(forecast.source)}, "
                f"the step is off by {forecast.worst_error_pct:.1f}% at most over "
                f"{counted(len(tested), 'other point')}, with {inside} in the predicted range."
            )


def table(study: Study) -> Table:
    def row(one: Beside) -> list[str]:
        _, step_ms, low_ms, high_ms = one.predicted
        return [
            study.describe_varied(one.point),
            cell(one.measured_ms),
            format_number(step_ms),
            f"{format_number(low_ms)} to {format_number(high_ms)}",
            cell(one.error_pct, "{:+.1f}%".format),
            "predicted from here" if one.is_source else "out of range" if one.is_in_range is False else "",
        ]

    figures = figure_columns("measured (ms)", "predicted (ms)", "range (ms)", "error")
    rows = [row(one) for forecast in study.forecasts.made for one in forecast.points]
    return Table("Predicted beside measured", [*text_columns("point"), *figures, *text_columns("")], rows)


def notes(study: Study) -> list[str]:
    forecasts = study.forecasts
    lines = []
    for setting, reason in forecasts.refused:
        which = study.describe_varied(setting)
        lines.append(f"no prediction is drawn{f' for {which}' if which else ''}: {reason}")
    for forecast in forecasts.made:
        lines += [f"some points have no prediction: {reason}" for reason in forecast.refusals]
        lines += [f"in the prediction, {caveat}" for caveat in forecast.caveats]
    return list(dict.fromkeys(lines))
