"""From a sweep to an artifact, and from there to a reviewer's figures and runs."""

import csv
import json
import os
import shutil
import subprocess
import sys

from bpfkit.artifacts.settings import Settings
from bpfkit.common.job_settings import SETTINGS
from tests.harness import Workspace
from tests.harness.commands import ROOT
from tests.harness.emulation import rootless_project

TOKEN = "hf_" + "x7Yz" * 8
TRAIN = """
    import os, sys
    from pace import VERSION

    print("got", VERSION, *sys.argv[1:], os.environ["MODEL"], flush=True)
    import job
"""
WITHOUT_BPFKIT = (
    "import runpy, sys; sys.modules['bpfkit'] = None; runpy.run_path(sys.argv[1], run_name='__main__')"
)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_reviewer_redraws_and_reruns_on_emulated_hosts_with_the_project_gone(on_plain_lab, plain_lab):
    author, names = on_plain_lab, [host.name for host in plain_lab.hosts]
    author.write("job.py", (author.folder / "job.py").read_text() + "    bpfkit.log(loss=9 - step)\n")
    author.write("train.py", TRAIN)
    author.write("pace.py", f"VERSION = 1  # {TOKEN} on {plain_lab.hosts[1].address}, in {author.folder}\n")
    author.write(".env", f"HF_TOKEN={TOKEN}")
    author.write("bpfkit.yml", "figures: {labels: {loss: Training loss}, names: {method: {b: Ours $5}}}")
    flags = ["--name", "s", "--arg", "method=a,b", "--bandwidth", f"{names[1]}=100mbit", "--limiter", "pace"]
    flags += ["--site", f"east={names[1]}", "--site", f"west={names[0]}", "--warmup", 2]
    flags += ["--repeats", 2, "--seed-arg", "seed", "-e", f"HF_TOKEN={TOKEN}", "-e", "MODEL=tiny-gpt"]
    author("sweep", *flags, "--", "python3", "train.py")
    author.write("pace.py", "VERSION = 2\n")
    author("sweep", *flags, "--rerun", "method=b", "--", "python3", "train.py")
    author.write("pace.py", "VERSION = 'never ran'\n")
    author("export", "s", "artifact")

    with rootless_project() as reviewer:
        artifact = reviewer.folder / "got"
        shutil.move(author.folder / "artifact", artifact)
        private = [TOKEN, "tiny-gpt", str(author.folder), *(host.address for host in plain_lab.hosts)]
        shutil.rmtree(author.folder / "runs")
        exported = contents(artifact)
        assert not [(name, text) for name in exported for text in private if text.encode() in exported[name]]
        assert sorted(name for name in exported if name.startswith("code/")) == [
            f"code/v{version}/{name}" for version in (1, 2) for name in ("job.py", "pace.py", "train.py")
        ]
        readme = exported["README.md"].decode()
        assert "bpfkit sweep --from . --emulate 2 -e HF_TOKEN -e MODEL\n" in readme
        assert "were run again with new code (version 2, which changes pace.py)" in readme
        assert all(label in exported["figures.json"].decode() for label in ("Training loss", "Ours $5"))

        subprocess.run([sys.executable, "-c", WITHOUT_BPFKIT, artifact / "redraw.py"], check=True)
        assert contents(artifact / "redrawn").keys() == contents(artifact / "figures").keys() != set()

        again, own = ["sweep", "--json", "--from", "got"], ["-e", "HF_TOKEN=mine", "-e", "MODEL=m"]
        assert "give --emulate 2" in reviewer(*again, *own, check=False).stderr
        assert "-e HF_TOKEN -e MODEL" in reviewer(*again, "--emulate", 2, check=False).stderr
        wrong = reviewer(*again, "--emulate", 2, *own, "--arg", "method=c", check=False)
        assert "'c' is no level of method" in wrong.stderr
        report = reviewer(*again, "--emulate", 2, *own).json
        assert {name: data for name, data in contents(artifact).items() if "redrawn" not in name} == exported
        for row in report["rows"]:
            run = reviewer.folder / "runs/s-again" / row["run"]
            method = row["arg:method"]
            said = f"got {'ab'.index(method) + 1} --method {method} --seed {row['repeat']} m"
            assert said in (run / "hosts/node1/rank0.log").read_text()
            job = json.loads((run / "run.json").read_text())["job"]
            assert job["sites"] == {"east": ["node2"], "west": ["node1"]}
            assert (job["bandwidth_by_host"], job["warmup"]) == ({"node2": 10**8}, 2)
        shutil.rmtree(artifact)
        agreement = reviewer("report", "s-again", "--json").json["agreement"]
        assert agreement == report["agreement"]
        assert [point["metric:loss"] for point in agreement] == ["agrees"] * 2


def test_an_export_carries_every_setting_and_runs_from_within(here, tmp_path_factory):
    here.write("job.py", "import bpfkit\nfor step in bpfkit.steps(range(9)): print('loss', -step)")
    flags = ["--var", "M=-1,x", "--metric", r"loss=loss (\S+)", "--until", "loss<=-7", "--batch-size", 3]
    here("sweep", "--name", "s", *flags, "--timeout", "77s", "--", "python", here.folder / "job.py")
    artifact = tmp_path_factory.mktemp("reviewer") / "got"
    here("export", "s", artifact)
    here("export", "s", artifact, "--until", "loss<=-3", "--baseline", "M=x")
    (here.folder / "job.py").unlink()
    stored = json.loads((artifact / "settings.json").read_text())
    assert stored.keys() == set(Settings.__struct_fields__)
    assert stored["job"].keys() >= {setting.field for setting in SETTINGS}
    with (artifact / "results.csv").open() as table:
        assert {row["steps_to_target"] for row in csv.DictReader(table)} == {"4"}

    before = contents(artifact)
    (row,) = Workspace(artifact)("sweep", "--json", "--from", ".", "--var", "M=-1").json["rows"]
    assert contents(artifact) == before
    job = json.loads((artifact.parent / "runs/s-again" / row["run"] / "run.json").read_text())["job"]
    assert (job["batch_size"], job["timeout_s"], job["until"]["bound"]) == (3, 77, -7)
    (point,) = here("report", artifact.parent / "runs/s-again", "--until", "loss<=-3", "--json").json[
        "agreement"
    ]
    assert point["time_to_target_ratio"]


def test_the_sweeps_of_earlier_releases_are_exported_while_their_code_is_the_same(tmp_path):
    for sample in sorted((ROOT / "tests/contract/samples").glob("*/sweep")):
        project = Workspace(shutil.copytree(sample, tmp_path / sample.parent.name))
        (name,) = (one for one in os.listdir(project.folder / "runs") if not one.startswith("."))
        project("export", name, "artifact")
        assert contents(project.folder / "artifact/code") == {"job.py": (sample / "job.py").read_bytes()}
        project.write("job.py", "pass")
        assert "differ from it or are gone: job.py" in project("export", name, "other", check=False).stderr
        assert not (project.folder / "other").exists()


def test_a_job_in_docker_takes_its_tasks_and_its_profiler_along(on_lab, lab, tmp_path_factory):
    outside = Workspace(tmp_path_factory.mktemp("outside"))
    outside.write("marker.yml", "env: {MODE: profiled}")
    on_lab.write("tasks/before.yml", "- debug: {msg: hello}")
    on_lab.write("deps.txt", "# nothing")
    settings = (
        f"before: tasks/before.yml\ninstall: {{requirements: deps.txt}}\nprofile: {outside.folder}/marker.yml"
    )
    on_lab.write("bpfkit.yml", settings)
    on_lab("sweep", "--name", "s", "--image", lab.image, "--num-hosts", "1,2", "--", "python3", "job.py")
    on_lab("export", "s", outside.folder / "got")
    (outside.folder / "marker.yml").unlink()

    for hosts, runtime in ((["-i", lab.inventory], "docker"), (["--emulate", 1], "process")):
        reviewer = Workspace(outside.folder, lab if runtime == "docker" else None)
        report = reviewer("sweep", "--json", "--from", "got", *hosts, "--num-hosts", 1).json
        record = json.loads(
            (outside.folder / report["path"] / report["rows"][0]["run"] / "run.json").read_text()
        )
        assert [host["runtime"] for host in record["hosts"]] == [runtime]
        job, code = record["job"], record["code"]["folder"]
        assert (job["before"], job["install"]["requirements"]) == (
            f"{code}/tasks/before.yml",
            f"{code}/deps.txt",
        )
        assert list(job["profiler"]["env"]) == ["MODE"]
        assert [point["hosts"] for point in report["agreement"]] == [1]
