"""What a resume compares and clears up."""

import json
import socket
from types import SimpleNamespace

import msgspec
import pytest

from bpfkit.config.host import THIS_MACHINE, Host, Inventory
from bpfkit.config.job import Job
from bpfkit.config.profiler import load_profiler
from bpfkit.config.project import load_project
from bpfkit.remote.cluster import Cluster
from bpfkit.runs.listener import SILENT
from bpfkit.sweeps.attempts import Attempts
from bpfkit.sweeps.identity import Identity, hidden_digests
from bpfkit.sweeps.journal import Attempt, Journal, State
from tests.harness import SLEEP, Workspace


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
    assert now.changes_since(before, tmp_path) == changes


@pytest.mark.parametrize(("axis", "changes"), [("bandwidth_bps", 1), ("hosts", 0)])
def test_runs_under_an_earlier_releases_limits_are_not_mixed_with_new_ones(tmp_path, axis, changes):
    same = {"axes": [axis], "job": {}, "hosts": {}, "images": {}, "code": {}}
    now = Identity(**same, limits_small_messages=True)
    assert len(now.changes_since(Identity(**same), tmp_path)) == changes
    assert now.changes_since(now, tmp_path) == []
