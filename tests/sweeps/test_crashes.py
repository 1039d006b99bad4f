"""Which runs a repeated crash rules out. The jobs are functions, and the queue is the real one."""

import random
from types import SimpleNamespace

import pytest

from bpfkit.runs.listener import Listener
from bpfkit.sweeps import grid
from bpfkit.sweeps.identity import Identity
from bpfkit.sweeps.journal import Attempt, Journal, State
from bpfkit.sweeps.order import Queue

METHOD, BATCH, RATE = "arg:method", "arg:batch", "bandwidth_bps"
AXES = {METHOD: ["ddp", "topk", "diloco"], RATE: [10**7, 10**8, None]}
BATCHES = {METHOD: ["ddp", "topk"], BATCH: ["16", "32", "64"]}
TYPO = "[rank1]: NameError: name 'ratoi' is not defined"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB"


def swept(folder, axes, job, *, seed_arg=None, order=0):
    """`job` gives a trial's last line, or None if it finishes. Returns tries, skipped runs and notes."""
    identity = Identity(axes=list(axes), job={}, hosts={}, images={}, code={}, seed_arg=seed_arg)
    journal, runs, said = Journal(folder / "s", State(identity=identity, model="m", axes=axes)), {}, []
    listener = Listener()
    listener.note = said.append
    trials = grid.schedule(grid.points_of(axes), 3, order)
    queue = Queue(trials, trials, SimpleNamespace(journal=journal, run=lambda a: runs[a.run]), 1, listener)
    while trial := queue.next():
        tail, name = job(trial.point, trial.repeat), str(len(runs))
        failure = {"tail": f"Traceback\n{tail}", "exit_code": 1, "out_of_memory": False}
        runs[name] = SimpleNamespace(result={"state": "failed", "steps": 0, "failure": failure})
        outcome = "failed" if tail else "finished"
        journal.state.attempts.append(
            Attempt(run=name, point=trial.point, repeat=trial.repeat, hosts=[], outcome=outcome, problem="-")
        )
    return journal.state.attempts, queue.skipped, said


@pytest.mark.parametrize("order", range(6))
@pytest.mark.parametrize(("axes", "seed_arg"), [(AXES, None), (AXES, "seed"), (BATCHES, None)])
def test_a_typo_in_one_method_costs_a_few_tries_and_is_told_once(tmp_path, axes, seed_arg, order):
    tries, skipped, said = swept(
        tmp_path, axes, lambda point, _: point[METHOD] == "topk" and TYPO, seed_arg=seed_arg, order=order
    )
    assert sum(one.outcome == "failed" for one in tries) <= 5  # of 18
    assert sum(one.outcome == "finished" for one in tries) == 9 * (len(axes[METHOD]) - 1)
    assert {trial.point[METHOD] for trial in skipped} == {"topk"}
    (note,) = said
    assert "method=topk crashes every time (NameError: name 'ratoi' is not defined)" in note
    assert "--name s --rerun method=topk;" in note


@pytest.mark.parametrize("order", range(6))
@pytest.mark.parametrize(
    ("axes", "job"),
    [
        (BATCHES, lambda point, _: point[BATCH] == "64" and OOM),
        (BATCHES, lambda point, _: point[METHOD] == "ddp" and point[BATCH] != "16" and OOM),
        (BATCHES, lambda point, _: point[BATCH] != "32" and "AssertionError: the batch does not divide"),
        (AXES, lambda point, _: point[RATE] and "RuntimeError: Timed out waiting 1800000ms for recv"),
        (AXES, lambda point, _: point[RATE] and point[METHOD] == "ddp" and "RuntimeError: too stale"),
        (BATCHES, lambda point, _: point[BATCH] != "32" and TYPO),
        (AXES, lambda _, seed: seed == 1 and "ValueError: the loss is NaN"),
        (AXES, lambda point, seed: seed == 1 and point[METHOD] == "topk" and TYPO),
    ],
)
def test_no_run_is_skipped_that_would_have_worked(tmp_path, axes, job, order):
    tries, skipped, _ = swept(tmp_path, axes, job, seed_arg="seed", order=order)
    trials = grid.schedule(grid.points_of(axes), 3, order)
    assert {one.trial.key for one in tries if one.outcome == "finished"} == {
        trial.key for trial in trials if not job(*trial)
    }
    assert len({one.trial.key for one in tries}) + len(skipped) == len(trials)


def test_crashes_by_chance_keep_their_retries(tmp_path):
    chance = random.Random(1)
    tries, skipped, _ = swept(tmp_path, AXES, lambda *_: chance.random() < 0.6 and "Error: Connection reset")
    assert not skipped
    assert len({one.trial.key for one in tries}) == 27
