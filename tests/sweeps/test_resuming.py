"""What a resume compares and clears up, with no hosts."""

from types import SimpleNamespace
from unittest.mock import Mock

import msgspec
import pytest

from bpfkit.config.job import Job
from bpfkit.sweeps import attempts as attempts_module
from bpfkit.sweeps.attempts import Attempts
from bpfkit.sweeps.identity import Identity, hidden_digests
from bpfkit.sweeps.journal import Attempt
from bpfkit.sweeps.runner import Runner


@pytest.mark.parametrize(
    ("job", "is_a_change"),
    [
        (lambda value: Job(command=("t", "--text-key", value)), True),
        (lambda value: Job(command=("sh", "-c", f"t data.key={value}")), True),
        (lambda value: Job(env={"TEXT_KEY": value}), True),
        (lambda value: Job(env={"TEXT_KEY": "a", "HF_TOKEN": value, "WANDB_API_KEY": value}), False),
        (lambda value: Job(env={"SERVICE_KEY": value * 5}), False),
    ],
)
def test_a_hidden_setting_is_compared_and_a_token_is_not(job, is_a_change):
    hidden = hidden_digests(job("caption"), "salt")
    stored = Identity(axes=[], job={}, hosts={}, images={}, code={}, salt="salt", hidden=hidden)
    assert b"caption" not in msgspec.json.encode(stored)
    assert stored.hidden_changes(job("caption")) == []
    assert bool(stored.hidden_changes(job("title"))) == is_a_change


def attempt(outcome="open", **fields):
    return Attempt(run="r", point={}, repeat=1, hosts=["a", "b"], outcome=outcome, **fields)


@pytest.fixture
def attempts():
    made = Attempts(Mock(), Mock(), Mock())
    made._run_of, made._hosts_of = Mock(return_value=None), Mock()
    return made


@pytest.mark.parametrize(("reached", "outcome"), [("a", "open"), ("ab", "dropped")])
def test_ctrl_c_drops_only_a_job_that_it_could_stop(attempts, reached, outcome):
    attempts.halt = lambda _: SimpleNamespace(hosts=[SimpleNamespace(name=name) for name in reached])
    interrupted = attempt()
    attempts.abandon(interrupted)
    assert (interrupted.outcome, interrupted.interrupted) == (outcome, True)


def test_a_resume_halts_what_may_still_run():
    past = [attempt("dropped"), attempt("lost"), attempt("lost", on_hosts=False), attempt("finished")]
    attempts, results = Mock(), Mock()
    results.journal.state.attempts = past
    Runner._catch_up(Mock(), attempts, results)
    assert [call.args[0] for call in attempts.halt.call_args_list] == past[:2]


def test_a_run_that_stays_on_its_hosts_is_explained_once(attempts, monkeypatch):
    refusal = SimpleNamespace(failed={"b": Exception("wandb/x would be lost")})
    monkeypatch.setattr(attempts_module.collect, "clean", lambda *_: refusal)
    record = {"hosts": [{"name": name, "out": f"/runs/r/{name}/out"} for name in "ab"]}
    attempts._run_of.return_value = SimpleNamespace(id="r", record=record)
    for _ in range(2):
        attempts.clear(attempt("finished"))
    ((said,),) = [call.args for call in attempts.listener.note.call_args_list]
    assert all(part in said for part in ("b: wandb/x", "/runs/r/b", "bpfkit clean r --force"))
