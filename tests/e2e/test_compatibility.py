"""The oldest Python that a host may have, under the newest ansible-core; and bpfkit as users install it."""

import json
import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

from bpfkit.host.jobs.folders import RunFolder
from bpfkit.remote.wire import bundle, frames
from tests.harness import GBIT, ROOT, STANDINS, TIMEOUT_S, Workspace, shapes
from tests.harness.judging import objections

BRACES = ["{{ 1+1 }}", "{{.ID}}", "{%", '{{"a"}}']
JOB = """
    import json, os, socket, sys, bpfkit
    first, port = os.environ["RANK"] == "0", (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    peer = socket.create_server(port).accept()[0] if first else socket.socket()
    while not first and peer.connect_ex(port):
        pass
    print(json.dumps([sys.version_info[:2], sys.argv[1:]]))
    for _ in bpfkit.steps(range(99)):
        peer.sendall(bytes(20_000))
        peer.recv(20_000, socket.MSG_WAITALL)
"""


def environment(name):
    folder = ROOT / ".envs" / name
    if not folder.is_dir():
        pytest.skip(f"{folder} is missing; scripts/other-pythons makes it")
    return folder


def run(*command, cwd, **options):
    done = subprocess.run(
        command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_all_that_travels_imports_on_python_3_8():
    files = list(bundle.files_of(bundle.HOST_PROGRAM + bundle.JOB_LIBRARY).values())
    modules = [
        ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__") for file in files
    ]
    plain = [module for module in modules if ".workloads." not in module]
    script = f"""
import importlib, sys
for file in {list(map(str, files))}: compile(open(file, encoding="utf-8").read(), file, "exec")
for module in {plain}: importlib.import_module(module)
print(sys.version_info[:2])"""
    assert run(environment("oldest-python") / "bin/python", "-B", "-S", "-c", script, cwd=ROOT) == "(3, 8)\n"


def test_the_host_program_runs_from_memory_on_python_3_8(tmp_path):
    """Kinds, checks and runtimes are found by name, which here cannot be done by listing a folder."""
    host = {"name": "here", "dir": str(tmp_path), "interface": "lo"}
    folder = RunFolder(host, "r")
    folder.make()
    write_run_that_overshot(folder)
    job = {"runtime": "process", "gpus": []}
    requests = {
        "examine": {"job": job},
        "check_job": {
            "run": "r",
            "job": job,
            "conditions": [],
            "peers": [],
            "install": False,
            "force": False,
        },
        "describe_conditions": {"family": "gpu", "peers": []},
        "job_status": {"run": "r"},
        "job_result": {"run": "r"},
    }
    calls = [frames.encode({"op": op, "host": host, "request": request}) for op, request in requests.items()]
    done = subprocess.run(
        [*frames.argv(environment("oldest-python") / "bin/python"), ""],
        input=b"".join([frames.program_for(None), *calls]),
        env={"PATH": f"{STANDINS}:{os.defpath}", "NVIDIA_SMI_STATE": write_one_gpu(tmp_path)},
        cwd=tmp_path,
        capture_output=True,
        timeout=TIMEOUT_S,
    )

    assert done.returncode == 0, done.stderr
    answers = zip(requests, filter(None, map(frames.decode, done.stdout.splitlines())), strict=True)
    replies = {op: frames.reply_in(frame, op) for op, frame in answers}
    assert replies["examine"]["python"].startswith("3.8.")
    assert replies["check_job"]["runtime"] == "process"
    assert [gpu["index"] for gpu in replies["describe_conditions"]["gpus"]] == [0]
    assert replies["job_status"]["state"] == "absent"
    assert objections(replies["job_result"]["checks"]) == [
        "the job's traffic bypassed the tc limit: it reached 8 Gbit/s"
    ]


def write_run_that_overshot(folder):
    samples = [shapes.sample(second, through=second * 10**9, rate=GBIT) for second in range(3)]
    os.mkdir(folder.out)
    os.mkdir(folder.control)
    Path(folder.samples_file).write_text("".join(f"{json.dumps(line)}\n" for line in samples))
    Path(folder.launch_file).write_text(json.dumps({"hosts": [{"name": "here"}, {"name": "there"}]}))


def write_one_gpu(folder):
    state = folder / "nvidia-smi.json"
    state.write_text('{"gpus": [{}]}')
    return state


@pytest.fixture(scope="module")
def lab_with_oldest(make_lab):
    lab = make_lab(share=[environment("oldest-python")])
    yield lab
    lab.down()


def test_a_change_works_where_ansible_reaches_another_python_than_ssh_did(tmp_path, lab_with_oldest):
    lab, oldest = lab_with_oldest, environment("oldest-python") / "bin/python"
    fickle = f"""#!/bin/sh
        echo >>/run/starts
        mkdir /run/first 2>/dev/null && exec {sys.executable} "$@"
        exec {oldest} "$@"
    """
    for host in lab.hosts:
        lab.path(host.name, "/tmp/fickle").write_text(fickle)
        lab.path(host.name, "/tmp/fickle").chmod(0o755)
    workspace = Workspace(tmp_path, lab)
    workspace.write("hosts.yml", lab.inventory.read_text() + "    ansible_python_interpreter: /tmp/fickle\n")

    added = workspace("tc", "add", "1", "-i", "hosts.yml", "--json").json
    assert [host["rate_bps"] for host in added["hosts"]] == [10**9] * 2
    assert lab.run("node1", "wc -l </run/starts").stdout == "3\n"  # the session, the refusal, the source
    workspace("tc", "reset")


def test_the_newest_ansible_runs_the_main_job_on_python_3_8_hosts(tmp_path, lab_with_oldest):
    lab, oldest, newest = lab_with_oldest, environment("oldest-python"), environment("newest-ansible")
    workspace = Workspace(tmp_path, lab)
    workspace.write(
        "hosts.yml", lab.inventory.read_text() + f"    ansible_python_interpreter: {oldest}/bin/python\n"
    )
    job = workspace.write("job.py", JOB)
    path = f"{oldest}/bin:/usr/bin:/bin"

    flags = ["-i", "hosts.yml", "--bandwidth", "100mbit", "--steps", "20", "--env", f"PATH={path}", "--json"]
    command = ["python", "job.py", *BRACES]
    result = json.loads(
        run(newest / "bin/bpfkit", "run", "--shared-cores", *flags, "--", *command, cwd=tmp_path)
    )
    assert (result["valid"], result["steps"]) == (True, 20)
    assert json.loads(workspace.collected("node2", "rank1.log").splitlines()[0]) == [[3, 8], BRACES]

    variables = {"job_command": ["python", "-c", job.read_text()], "job_env": {"PATH": path}, "job_steps": 20}
    workspace.playbook("run", "-i", "hosts.yml", bin=newest / "bin", job_bandwidth=0.1, **variables)
    assert (workspace.record()["result"]["valid"], workspace.record()["result"]["steps"]) == (True, 20)


def test_the_oldest_ansible_runs_the_playbooks_with_no_bpfkit_beside_it(on_lab):
    command = ["python", "-c", on_lab.write("job.py", JOB).read_text()]
    numbers = {"job_steps": 20, "job_nproc": 1, "job_cpus": 1.5, "job_bandwidth": 0.1}
    on_lab.playbook("run", bin=environment("oldest-ansible") / "bin", job_command=command, **numbers)
    record = on_lab.record()
    assert (record["result"]["valid"], record["result"]["steps"]) == (True, 20)
    assert [seen["asked"] for seen in record["conditions"]] == [10**8] * 2


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_bpfkit_works_from_another_folder_with_nothing_activated(
    on_lab, tmp_path_factory, source
):
    scratch = tmp_path_factory.mktemp("installed")
    files = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0")
    for name in (name for name in files if (ROOT / name).is_file()):
        (scratch / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, scratch / "source" / name)
    if source == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", scratch, cwd=scratch / "source")
        (target,) = scratch.glob("*.whl")
    else:
        for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "all"]):
            run(
                "git",
                "-c",
                "user.name=test",
                "-c",
                "user.email=test@localhost",
                *arguments,
                cwd=scratch / "source",
            )
        target = f"git+file://{scratch}/source"

    # The dependencies are borrowed from this environment, as plain paths so that its own bpfkit is not.
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=scratch)
    (packages,) = scratch.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    python = scratch / "venv/bin/python"
    run(
        python,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        target,
        cwd=scratch,
    )
    shutil.copy(Path(sys.executable).with_name("ansible-playbook"), scratch / "venv/bin")
    shutil.rmtree(scratch / "source")

    bare = {"PATH": os.defpath, "HOME": os.environ["HOME"]}
    assert run(python, "-c", "import bpfkit; print(bpfkit.__file__)", cwd=on_lab.folder).startswith(
        str(packages)
    )
    on_lab.write("job.py", JOB)
    training = (
        ["--profile", "torch", "--profile-steps", "2", "--warmup", "1"]
        if source == "wheel"
        else ["--", "python", "job.py"]
    )
    flags = ["-i", on_lab.lab.inventory, "--bandwidth", "1", "--steps", "8", "--json", "--shared-cores"]
    result = json.loads(
        run(scratch / "venv/bin/bpfkit", "run", *flags, *training, cwd=on_lab.folder, env=bare)
    )
    assert (result["valid"], result["steps"]) == (True, 8)
    assert len(list(on_lab.latest.rglob("*.pt.trace.json"))) == (2 if source == "wheel" else 0)
    assert on_lab.playbook("status", root=packages / "bpfkit").stdout.count('"reason": "finished"') == 2
