"""Each figure of a generated job is right or withheld, and following the advice makes it right."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import asdict, replace
from typing import NamedTuple

import pytest

from tests.generated.recipe import recipe_of
from tests.harness import ROOT

pytestmark = pytest.mark.slow

QUICK, ALL = 30, 520
FIRST = int(os.environ.get("FIRST_SEED", 0))
WARMUP = 5
TARGET_STEP = 40
PATTERN = r"""loss=loss['"]?[:=]? ?(\S+)"""
WARM = ROOT / "tests/generated/warm.py"
SPEED = ("mean_step_ms", "samples_per_s", "global_batch_size")


@pytest.fixture(scope="module")
def warm():
    path = os.pathsep.join([str(ROOT), str(ROOT / "bpfkit/job/startup")])
    environ = {"BPFKIT_OUT": "", "PYTHONPATH": path, "OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        command = [sys.executable, WARM, f"{folder}/socket"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=os.environ | environ, **pipes) as server:
            assert server.stdout.readline() == b"ready\n"
            yield command[-1]


class Outcome(NamedTuple):
    result: dict
    truth: dict
    sizes: list[list[int]]  # each step's samples, on each rank that has samples of its own


def run(here, warm, recipe, *flags):
    flags += ("--steps", recipe.steps) if recipe.is_cut_short else ()
    flags += () if recipe.printing == "log" else ("--metric", PATTERN)
    command = [sys.executable, "-S", WARM, warm, json.dumps(asdict(recipe))]
    options = (
        "--json",
        "--gpus",
        "none",
        "--nproc",
        recipe.ranks,
        "--warmup",
        WARMUP * recipe.updates_per_pass,
    )
    result = here("run", *options, *flags, "--", *command, check=False).json
    notes = [list(map(json.loads, path.open())) for path in sorted(here.latest.glob("hosts/*/truth*.jsonl"))]
    assert result["state"] == "finished", result["failure"]
    return Outcome(result, *truth_of(recipe, notes))


def truth_of(recipe, notes):
    from tests.generated.job import EXCHANGE_MS, RARE_EVERY, RARE_MS

    steps = [[note for note in own if note.get("step", 0) >= WARMUP] for own in notes]
    sizes = [
        [note["samples"] for note in own[1:]] for own in (steps if recipe.sharing == "none" else steps[:1])
    ]
    first, *_, last = steps[0]
    pass_ms = (last["trained_ms"] - first["trained_ms"]) / (last["step"] - first["step"])
    pass_ms += EXCHANGE_MS / recipe.period if recipe.exchange in ("local_sgd", "diloco") else 0
    pass_ms += RARE_MS / RARE_EVERY if recipe.optimizers == "rare_second" else 0
    losses = [note for note in notes[0] if "loss" in note]
    at_target = next(note for note in losses if note["at_step"] == TARGET_STEP)
    truth = {
        "mean_step_ms": pass_ms / recipe.updates_per_pass,
        "samples_per_s": 1000 * sum(map(statistics.fmean, sizes)) / pass_ms,
        "global_batch_size": sum(map(statistics.median_low, sizes)),
        "time_to_target_s": at_target["time_s"],
        "steps_to_target": TARGET_STEP * recipe.updates_per_pass,
    }
    return truth, sizes


def hold(outcome, figures):
    """Hold figures against the truth. Returns the reason for the first that is withheld."""
    result, truth, sizes = outcome
    assert result["valid"], result["reasons"]
    for figure in figures:
        if result[figure] is None:
            assert result["withheld"][figure]
        elif figure == "global_batch_size" and any(len(set(own)) > 2 for own in sizes):
            assert sum(map(min, sizes)) <= result[figure] <= sum(map(max, sizes))  # no size is the usual one
        else:
            assert result[figure] == pytest.approx(
                truth[figure], rel=0.03 if figure != "steps_to_target" else 0
            ), figure
    return next((result["withheld"][figure] for figure in figures if result[figure] is None), None)


def follow(advice, recipe, outcome):
    """Do as a user would. Returns the recipe and the flags of the next run."""
    if more := re.search(r"--steps (\d+)", advice):
        return replace(recipe, steps=int(more[1])), ()
    sizes = outcome.sizes
    are_alike = all(
        statistics.fmean(own) == pytest.approx(statistics.median_low(own), rel=0.01) for own in sizes
    )
    can_mark = "bpfkit.steps(" in advice and not recipe.declares_samples
    if can_mark and not (are_alike and "-batch-size" in advice):
        return replace(recipe, marks_steps=True, declares_samples=True), ()
    if "give --batch-size" in advice and recipe.sharing == "none":
        return recipe, ("--batch-size", statistics.median_low(sizes[0]))
    assert "give --global-batch-size" in advice
    return recipe, ("--global-batch-size", outcome.truth["global_batch_size"])


@pytest.mark.parametrize(
    "seed", [pytest.param(FIRST + n, marks=[] if n < QUICK else pytest.mark.soak) for n in range(ALL)]
)
def test_figures_are_right_or_withheld_with_advice_that_makes_them_right(here, warm, seed, record_property):
    recipe = recipe_of(seed)
    print(recipe)
    outcome = run(here, warm, recipe)
    if recipe.exchange == "never":
        assert "not one job" in outcome.result["reasons"][0]
        record_property("advice", "invalid")
        return
    flags, followed = (), []
    while advice := hold(outcome, SPEED):
        print(advice)
        assert len(followed) < 3, "the advice leads nowhere"
        changed, more_flags = follow(advice, recipe, outcome)
        followed.append(
            more_flags[0] if more_flags else "--steps" if changed.steps != recipe.steps else "steps()"
        )
        recipe, flags = changed, flags + more_flags
        outcome = run(here, warm, recipe, *flags)
    record_property("advice", " ".join(followed))

    to_target = run(here, warm, recipe_of(seed), "--until", f"loss<={60_000 / TARGET_STEP}")
    assert hold(to_target, ("time_to_target_s", "steps_to_target")) is None
