"""Reads the runs that a prediction is made from, and checks that they are runs of one job."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from bpfkit.common.format import listed, printable
from bpfkit.errors import BpfkitError, InputError
from bpfkit.host.conditions.kinds import quantities
from bpfkit.records.run import Run
from bpfkit.traces.analysis import read_model
from bpfkit.traces.files.sources import locate, open_sources
from bpfkit.traces.one_rank.program import NotReplayable
from bpfkit.traces.replay.model import Model
from bpfkit.traces.replay.prediction import Predictor, refuse_if_unfit, refuse_if_unfit_run

# The settings of a job that change the work of its steps.
_SAME_SETTINGS = ("command", "background", "launch", "servers", "image", "env", "cpus", "cpus_by_host")


class Given(NamedTuple):
    path: Path  # Of the recording that says what stays as it was.
    predictor: Predictor
    notes: list[str]


@contextmanager
def refusing(*paths: Path) -> Iterator[None]:
    try:
        yield
    except NotReplayable as reason:
        names = " and ".join(map(str, paths))
        raise BpfkitError(printable(f"cannot predict from {names}: {reason}")) from None


def read_runs(
    named: Sequence[str | os.PathLike[str] | None], comm: str | Iterable[str], workers: int | None
) -> Given:
    paths = [locate(one) for one in named]
    comm = [comm] if isinstance(comm, str) else list(comm)

    def fit_model(path: Path) -> Model:
        model = read_model(path, comm=comm, workers=workers)
        refuse_if_unfit(model)
        return model

    if len(paths) == 1:
        with refusing(*paths):
            return Given(paths[0], Predictor([fit_model(paths[0])]), [])
    runs = _runs_of_one_job(paths)
    models: dict[Model, Path] = {}
    unfit = {}
    for path, run in runs.items():
        if run.is_profiled:
            try:
                models[fit_model(path)] = path
            except (NotReplayable, InputError) as reason:
                unfit[run.id] = str(reason).splitlines()[0]
    with refusing(*paths):
        if not models:
            reasons = (f"run {run}: {reason}" for run, reason in unfit.items())
            raise NotReplayable(next(reasons, "none is profiled; add a run with `--profile torch`"))
        predictor = Predictor(list(models), list(runs.values()))
    notes = [
        f"of run {run}, only the step time is used, because {reason}"
        for run, reason in (unfit | predictor.unused_recordings).items()
    ]
    return Given(models[predictor.model], predictor, notes)


def _runs_of_one_job(paths: Sequence[Path]) -> dict[Path, Run]:
    runs: dict[Path, Run] = {}
    for path in paths:
        with open_sources(path) as sources:
            run = sources.run
        if run is None:
            raise InputError(f"{path} has no run.json, so its job and its conditions are unknown; name runs")
        if any(run.id == other.id for other in runs.values()):
            raise InputError(f"run {run.id} is named twice")
        with refusing(path):
            refuse_if_unfit_run(run)
            _refuse_without_a_step(run)
            if runs:
                _refuse_another_job(run, runs[paths[0]])
        runs[path] = run
    if len(limiters := {run.conditions.limiter or "" for run in runs.values()} - {""}) > 1:
        raise InputError(f"the runs were limited by {listed(sorted(limiters))}; name runs of one limiter")
    return runs


def _refuse_without_a_step(run: Run) -> None:
    if why := run.withheld.get("step_ms"):
        raise NotReplayable(f"its step time is withheld: {why}")
    if not run.step_time_ms:
        raise NotReplayable("it has no measured step; let it end, or run it again with more --steps")


def _refuse_another_job(run: Run, first: Run) -> None:
    facts, firsts = _facts(run), _facts(first)
    for name, value in facts.items():
        if value != firsts[name]:
            raise NotReplayable(
                f"it is not the job of run {first.id}, as they differ in {name}; "
                "name runs that differ only in bandwidth, latency, GPU clock or number of hosts"
            )


def _facts(run: Run) -> dict[str, object]:
    job: Mapping[str, object] = run.record["job"]
    fixed = (one for one in quantities() if not one.is_predictable)
    return {
        **{f"`{key}`": job[key] or None for key in _SAME_SETTINGS},
        **{one.title: run.conditions.levels[one.field].alike or None for one in fixed},
        "whether their hosts were emulated": run.emulated is not None,
        "their backend": run.result.get("backend"),
        "the ranks on a host": {len(host.get("ranks", [])) for host in run.hosts},
        "their GPUs": {gpu["name"] for host in run.hosts for gpu in host.get("gpus", [])},
    }
