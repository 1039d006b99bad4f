"""What a resume compares and clears up."""

import hashlib
import json
import socket
from types import SimpleNamespace

import msgspec
import pytest

from bpfkit.config.host import THIS_MACHINE, Host, Inventory
from bpfkit.config.job import Job
from bpfkit.config.profiler import load_profiler
from bpfkit.config.project import load_project
from bpfkit.records.redaction import without_secrets
from bpfkit.remote.cluster import Cluster
from bpfkit.runs.listener import SILENT
from bpfkit.sweeps.attempts import Attempts
from bpfkit.sweeps.digests import seal
from bpfkit.sweeps.identity import Identity
from bpfkit.sweeps.journal import Attempt, Journal, State
from bpfkit.sweeps.upgrade import upgrade
from tests.harness import SLEEP, Workspace


@pytest.fixture
def identity_of(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))

    def make(job):
        identity = Identity(axes=[], job={}, hosts={}, images={}, code={})
        identity.set_settings(without_secrets({"command": job.command, "env": job.env}, seal))
        return identity

    return make


@pytest.mark.parametrize(
    ("job", "is_a_change"),
    [
        (lambda value: Job(command=("t", "--text-key", value)), True),
        (lambda value: Job(command=("sh", "-c", f"t data.key={value}")), True),
        (lambda value: Job(env={"TEXT_KEY": value}), True),
        (lambda value: Job(env={"TEXT_KEY": "a", "HF_TOKEN": value, "WANDB_API_KEY": value}), False),
        (lambda value: Job(env={"SERVICE_KEY": value * 5}), False),
        (lambda value: Job(env={"ANY_NAME": value}), True),
        (lambda value: Job(env={"DATA": f"https://me:pw@localhost/{value}"}), True),
        (lambda value: Job(env={"DATA": f"https://me:{value}@localhost/a"}), False),
        (lambda value: Job(command=("t", "--api-key", value)), False),
        (lambda value: Job(command=("t", "--think-token", value)), True),
        (lambda value: Job(command=("t", f"--opts=token=abcd,split={value}")), True),
        (lambda value: Job(command=("sh", "-c", f"HF_TOKEN=abcd train {value}")), True),
    ],
)
def test_a_hidden_setting_is_compared_and_a_token_is_not(identity_of, job, is_a_change):
    stored = identity_of(job("caption"))
    assert identity_of(job("caption")).changes_since(stored) == []
    assert bool(identity_of(job("title")).changes_since(stored)) == is_a_change


@pytest.mark.parametrize(
    ("changed", "is_a_change"),
    [({}, False), ({"HF_TOKEN": "new"}, False), ({"TEXT_KEY": "title"}, True), ({"MODEL": "large"}, True)],
)
def test_an_earlier_releases_hidden_settings_are_compared_and_then_stored_anew(
    identity_of, changed, is_a_change
):
    command = ["t", "--wandb.api_key", "in-clear", "--eos-token", "end"]
    settings = {"MODEL": "small", "TEXT_KEY": "caption"}
    hidden = {
        key: hashlib.pbkdf2_hmac("sha256", json.dumps(part).encode(), b"salt", 100_000).hex()
        for key, part in {"command": command, "env": settings}.items()
    }
    shown = {
        "command": [*command[:-1], "<hidden>"],
        "env": {"MODEL": "small", "TEXT_KEY": "<hidden>", "HF_TOKEN": "<hidden>"},
    }
    before = Identity(axes=[], job=shown, hosts={}, images={}, code={}, salt="salt", hidden=hidden)
    job = Job(command=tuple(command), env={"HF_TOKEN": "old"} | settings | changed)
    now = identity_of(job)
    upgrade(before, now, job)
    assert bool(now.changes_since(before)) == is_a_change
    assert not any(value in msgspec.json.encode(before) for value in (b"in-clear", b'"small"'))


@pytest.fixture
def closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


@pytest.mark.parametrize(("names", "outcome"), [(["localhost"], "dropped"), (["localhost", "gone"], "open")])
def test_ctrl_c_drops_only_a_job_that_it_could_stop(tmp_path, closed_port, names, outcome):
    local = msgspec.structs.replace(THIS_MACHINE.hosts[0], dir=str(tmp_path))
    gone = Host(name="gone", address="127.0.0.1", port=closed_port, ssh_args=("-F", "/dev/null"))
    attempt = Attempt(run="r", point={}, repeat=1, hosts=names)
    identity = Identity(axes=[], job={}, hosts={}, images={}, code={})
    journal = Journal(tmp_path, State(identity=identity, model="m", attempts=[attempt]))
    with Cluster(Inventory((local, gone))) as cluster:
        starter = SimpleNamespace(project=load_project(), all_hosts=cluster)
        Attempts(starter, journal, SILENT).abandon(attempt)
    (stored,) = Journal.open(tmp_path).state.attempts
    assert (stored.outcome, stored.interrupted) == (outcome, True)


@pytest.mark.slow
def test_a_resume_stops_a_lost_attempt_before_it_runs_anything(here):
    stray = here("start", "--json", *SLEEP).json["run"]
    # It fails while the stray job runs.
    job = ["--", "sh", "-c", f"! grep -qsa BPFKIT_RUN={stray} /proc/[0-9]*/environ"]
    flags = ["--name", "s", "--retries", "0", "--var"]
    assert here("sweep", *flags, "N=1", *job, check=False).returncode == 1

    file = here.folder / "runs/s/sweep.json"
    state = json.loads(file.read_text())
    lost = {"run": stray, "point": {"env:N": "1"}, "repeat": 1, "hosts": ["localhost"], "outcome": "lost"}
    file.write_text(json.dumps({**state, "attempts": [*state["attempts"], lost]}))
    rows = here("sweep", "--json", *flags, "N=1,2", *job, check=False).json["rows"]
    assert [row["state"] for row in rows] == ["failed", "finished"]


@pytest.mark.slow
def test_runs_that_stay_on_their_hosts_are_explained_once(here):
    here.write("bpfkit.yml", "collect: {exclude: [weights]}\n")
    said = here("sweep", "--repeats", "2", "--", "sh", "-c", "touch $BPFKIT_OUT/weights").stderr
    assert said.count("localhost: weights have not been collected") == 1
    for run in here.folder.glob("runs/*/*/run.json"):
        assert here("clean", run.parent.name, "--force", "--json").json["hosts"][0]["changed"]
    assert "--force` removes it" in said


@pytest.mark.slow
@pytest.mark.parametrize(("flag", "folder"), [("--arg", "below"), ("--var", "")])
def test_only_an_arguments_level_chooses_the_codes_folder(here, flag, folder):
    here.write("bpfkit.yml", "name: job\n")
    here.write("below/a.txt", "")
    below = Workspace(here.folder / "below")
    below("sweep", "--config", "../bpfkit.yml", "--name", "s", flag, "F=a.txt", "--", "true")
    (file,) = here.folder.glob("runs/s/*/run.json")
    assert json.loads(file.read_text())["hosts"][0]["workdir"] == str(here.folder / folder)


@pytest.mark.parametrize(("traced", "changes"), [("cuda,nvtx", []), ("cuda", ["`profile` has changed"])])
def test_a_sweep_from_before_nsys_exported_blobs_resumes(tmp_path, traced, changes):
    wrap = (
        f"nsys profile --force-overwrite=true --trace={traced} --capture-range=cudaProfilerApi "
        "--capture-range-end=stop --export=sqlite --output={out}/rank{rank}"
    )
    shipped = load_profiler("nsys", tmp_path)
    before, now = (
        Identity(axes=[], job={"profile": profiler}, hosts={}, images={}, code={})
        for profiler in (shipped | {"wrap": wrap.split()}, shipped)
    )
    before.salt = "salt"
    upgrade(before, now, Job())
    assert now.changes_since(before) == changes


@pytest.mark.parametrize(("axis", "changes"), [("bandwidth_bps", 1), ("hosts", 0)])
def test_runs_under_an_earlier_releases_limits_are_not_mixed_with_new_ones(axis, changes):
    same = {"axes": [axis], "job": {}, "hosts": {}, "images": {}, "code": {}}
    now = Identity(**same, limits_small_messages=True)
    assert len(now.changes_since(Identity(**same))) == changes
    assert now.changes_since(now) == []
