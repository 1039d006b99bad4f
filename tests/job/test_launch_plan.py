import json
import random
from pathlib import Path

import pytest

from bpfkit.job.launch_spec import LaunchError, Purpose, Spec
from bpfkit.job.launcher.launch_plan import make_plan
from bpfkit.job.rank.foreign_launcher import find_place
from bpfkit.job.rank.rank_settings import place

ADDRESSES = ["127.0.0.1", "127.0.0.2", "127.0.0.3"]


@pytest.fixture
def plan(launch_json):
    def plan(nproc=(2, 2), host_index=1, environ=(), cpu_count=16, **changes):
        spec = Spec.parse(json.dumps(launch_json(nproc, host_index, ADDRESSES, **changes)))
        return make_plan(spec, dict(environ), cpu_count)

    return plan


def test_a_ranks_variables(plan):
    process = plan(nproc=(1, 2), gpus=[4, 6], environ={"PYTHONPATH": "/theirs"}).processes[1]
    expected = {
        "RANK": "2",
        "WORLD_SIZE": "3",
        "LOCAL_RANK": "1",
        "LOCAL_WORLD_SIZE": "2",
        "GROUP_RANK": "1",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "29500",
        "DMLC_WORKER_ID": "1",
        "DMLC_NUM_WORKER": "2",
        "HOST_LIST": "127.0.0.1:1,127.0.0.2:2",
        "JAX_COORDINATOR_ADDRESS": "127.0.0.1:29500",
        "JAX_PROCESS_COUNT": "3",
        "JAX_PROCESS_ID": "2",
        "JAX_LOCAL_PROCESS_ID": "1",
        "JAX_LOCAL_DEVICE_IDS": "1",
        "NCCL_SOCKET_IFNAME": "=eth0",
        "GLOO_SOCKET_IFNAME": "eth0",
        "NCCL_DEBUG_FILE": "/out/nccl.%p.log",
        "OMP_NUM_THREADS": "4",
        "PYTHONUNBUFFERED": "1",
        "BPFKIT_OUT": "/out",
        "BPFKIT_RUN": "run-1",
    }
    assert {name: process.env.get(name) for name in expected} == expected
    assert process.env["PYTHONPATH"].endswith("/startup:/theirs")
    assert "ACCELERATE_USE_CPU" not in process.env


def test_the_users_tuning_wins_but_not_over_the_ranks_place(plan):
    theirs = {"OMP_NUM_THREADS": "3", "NCCL_SOCKET_IFNAME": "ib", "NCCL_DEBUG": "WARN", "RANK": "9"}
    env = plan(environ=theirs).processes[0].env
    assert env.keys() & theirs.keys() == {"RANK"}
    assert "NCCL_DEBUG_FILE" not in env


def test_any_cluster_has_each_rank_and_each_server_once(plan):
    chance = random.Random(1)
    for _ in range(30):
        nproc, servers = [chance.randint(1, 8) for _ in range(chance.randint(2, 3))], chance.randint(1, 5)
        plans = [plan(nproc, index, launch="byteps", servers=servers) for index in range(len(nproc))]
        processes = [process for each in plans for process in each.processes]
        ranks = [int(process.env["RANK"]) for process in processes if process.purpose is Purpose.RANK]
        roles = [process.env["DMLC_ROLE"] for process in processes]
        assert ranks == list(range(sum(nproc)))
        assert (roles.count("scheduler"), roles.count("server")) == (1, servers)
        assert len({process.log for process in processes}) == len(processes)


@pytest.mark.parametrize(
    "command",
    [
        "torchrun x.py",
        "/opt/bin/torchrun x.py",
        "python3.10 -u -m torch.distributed.run x.py",
        "python -m torch.distributed.launch x.py",
        "env A=b/c uv run torchrun x.py",
        "accelerate launch x.py",
        "deepspeed x.py",
        "bpslaunch python x.py",
    ],
)
def test_a_launcher_runs_once_for_a_host(plan, command):
    (process,) = plan(command=command.split()).processes
    assert process.log == "rank2.log"
    assert "RANK" not in process.env
    assert (process.env["PET_NODE_RANK"], process.env["PET_RDZV_BACKEND"]) == ("1", "static")


@pytest.mark.parametrize("command", ["python x.py torchrun", "python -m x deepspeed", "accelerate env"])
def test_a_command_that_only_mentions_a_launcher_runs_for_each_gpu(plan, command):
    assert [process.command for process in plan(command=command.split()).processes] == [command.split()] * 2


def test_a_per_host_script_learns_its_hosts_place(plan):
    (process,) = plan(launch="per-host").processes
    assert (process.env["RANK"], process.env["WORLD_SIZE"]) == ("1", "2")
    assert "LOCAL_RANK" not in process.env


def test_accelerate_keeps_the_users_mode(plan):
    (process,) = plan(command=["accelerate", "launch", "--use_fsdp", "x.py"]).processes
    assert "--multi_gpu" not in process.command
    assert process.command[-2:] == ["--use_fsdp", "x.py"]


@pytest.mark.parametrize(
    ("environ", "slots", "include"),
    [({}, 2, "host0:0,1@host1:0,1"), ({"CUDA_VISIBLE_DEVICES": "2,3"}, 4, "host0:2,3@host1:2,3")],
)
def test_deepspeeds_command_line(plan, environ, slots, include):
    made = plan(command=["deepspeed", "x.py"], gpus=[2, 3], environ=environ)
    assert " ".join(made.processes[0].command) == (
        "deepspeed --master_addr=127.0.0.1 --master_port=29500 --no_ssh --node_rank=1 "
        f"--hostfile=/control/deepspeed/hostfile --include={include} x.py"
    )
    assert list(made.files.values()) == [f"host0 slots={slots}\nhost1 slots={slots}\n"]


def test_byteps_roles_and_their_variables(plan):
    scheduler, server, _, worker = plan(host_index=0, launch="byteps", servers=2, profiler="byteps").processes
    shared = {
        "DMLC_NUM_WORKER": "2",
        "DMLC_NUM_SERVER": "2",
        "DMLC_PS_ROOT_URI": "127.0.0.1",
        "DMLC_PS_ROOT_PORT": "29500",
        "DMLC_INTERFACE": "eth0",
    }
    for process, role in (scheduler, "scheduler"), (server, "server"), (worker, "worker"):
        assert process.env.items() >= {**shared, "DMLC_ROLE": role}.items()
    assert server.command == ["python", "-c", "import byteps.server"]
    assert {name: value for name, value in worker.env.items() if name.startswith("BYTEPS")} == {
        "BYTEPS_LOCAL_RANK": "1",
        "BYTEPS_LOCAL_SIZE": "2",
        "BYTEPS_TRACE_ON": "1",
        "BYTEPS_TRACE_START_STEP": "3",
        "BYTEPS_TRACE_END_STEP": "4",
        "BYTEPS_TRACE_DIR": "/out",
    }


def test_bpslaunch_gets_a_list_of_gpus_and_its_ranks_find_their_place(plan):
    environ = {"NVIDIA_VISIBLE_DEVICES": "all"}
    (process,) = plan(launch="byteps", command=["bpslaunch", "python", "x.py"], environ=environ).processes
    assert process.env["NVIDIA_VISIBLE_DEVICES"] == "0,1"
    host = json.loads(process.env["BPFKIT_ADOPT"])
    assert find_place(process.env, host) is None
    assert find_place({"BYTEPS_LOCAL_RANK": "1"}, host) == (3, 4, 1, 2)


def test_horovod_gets_its_timeline_and_a_hostfile(plan):
    key = {"private": "secret", "public": "ssh-ed25519 AAAA"}
    made = plan(host_index=0, launch="mpi", mpi_key=key, profiler="horovod", command=["mpirun", "x"])
    _, main = made.processes
    assert main.env["HOROVOD_TIMELINE"] == "/out/horovod.timeline.json"
    assert (
        made.files[Path(main.env["OMPI_MCA_orte_default_hostfile"])]
        == "127.0.0.1 slots=2\n127.0.0.2 slots=2\n"
    )
    assert "secret" not in repr(made.processes)


def test_mpich_gets_the_hosts_and_its_ranks_find_their_place(plan):
    key = {"private": "secret", "public": "ssh-ed25519 AAAA"}
    made = plan(host_index=0, launch="mpi", mpi_key=key, command=["mpirun", "x"])
    env = made.processes[1].env
    assert made.files[Path(env["HYDRA_HOST_FILE"])] == "127.0.0.1:2\n127.0.0.2:2\n"
    of_a_rank = {"PMI_RANK": "3", "PMI_SIZE": "4", "MPI_LOCALRANKID": "1", "MPI_LOCALNRANKS": "2"}
    assert find_place(of_a_rank, json.loads(env["BPFKIT_ADOPT"])) == (3, 4, 1, 2)


def test_mpirun_across_hosts_needs_its_launch_mode(plan):
    with pytest.raises(LaunchError, match="launch: mpi"):
        plan(command=["mpirun", "x"])


def test_a_users_profiler_fills_known_placeholders_only(plan):
    profiler = {"wrap": ["perf", "-o", "{out}/{rank}.%q{RANK}"], "env": {"FROM": "{first_step}", "N": 1}}
    process = plan(profiler=profiler, command=["x", "{out}"]).processes[0]
    assert process.command == ["perf", "-o", "/out/2.%q{RANK}", "x", "{out}"]
    assert (process.env["FROM"], process.env["N"]) == ("3", "1")


@pytest.mark.parametrize(
    ("environ", "devices"), [({}, ["0", "1"]), ({"CUDA_VISIBLE_DEVICES": "4,6"}, ["4", "6"])]
)
def test_each_background_copy_is_alone_on_its_gpu(plan, environ, devices):
    copies = plan(background=["x"], gpus=[4, 6], environ=environ, steps=5, profiler="nsys").processes[2:]
    assert [copy.env["CUDA_VISIBLE_DEVICES"] for copy in copies] == devices
    assert [copy.log for copy in copies] == ["background2.log", "background3.log"]
    assert all(copy.env["WORLD_SIZE"] == "1" and copy.command == ["x"] for copy in copies)


@pytest.mark.parametrize("theirs", [{}, {"NO_PROXY": "wiki, .lab"}, {"no_grpc_proxy": "wiki"}])
def test_the_hosts_are_reached_without_a_proxy(plan, theirs):
    env = plan(environ={"HTTPS_PROXY": "http://127.0.0.1:9", **theirs}).processes[0].env
    for name in {"no_proxy", "NO_PROXY", *theirs}:
        assert set(ADDRESSES[:2]) <= set(env[name].split(","))
    assert all(env[name].startswith("wiki,") for name in theirs)
    assert "no_proxy" not in plan().processes[0].env


def role(name, hosts, **keys):
    usual = {"main": False, "command": ["serve"], "env": {}, "nproc": 1, "ready": None}
    return {"name": name, "hosts": [f"host{index}" for index in hosts], **usual, **keys}


@pytest.fixture
def with_roles(plan):
    """Two actors on each of the first two hosts, and a learner on each of the last two."""

    def with_roles(host_index, environ=(), **actors):
        roles = [role("actor", [0, 1], nproc=2, **actors), role("learner", [1, 2], main=True)]
        ports = {"actor": 7001, "all": 7002}
        return plan((0, 1, 1), host_index, environ, gpus=[0], roles=roles, role_ports=ports).processes

    return with_roles


def test_each_role_is_numbered_by_itself_and_among_all(with_roles):
    names = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "BPFKIT_ROLE_ALL_RANK")
    seen = {one.log: [one.env[name] for name in names] for host in range(3) for one in with_roles(host)}
    assert seen == {
        **{f"actor.{rank}.log": [str(rank), "4", "127.0.0.1", "7001", str(rank)] for rank in range(4)},
        "rank0.log": ["0", "2", "127.0.0.2", "29500", "4"],
        "rank1.log": ["1", "2", "127.0.0.2", "29500", "5"],
    }


def test_other_roles_leave_the_gpus_to_a_hosts_ranks_unless_they_ask(with_roles):
    assert [one.env.get("CUDA_VISIBLE_DEVICES") for one in with_roles(0)] == [None, None]
    assert [one.env.get("CUDA_VISIBLE_DEVICES") for one in with_roles(1)] == ["", "", None]
    assert with_roles(1, env={"CUDA_VISIBLE_DEVICES": "0"})[0].env["CUDA_VISIBLE_DEVICES"] == "0"


def test_a_roles_variables_are_its_own_and_keep_bpfkit_importable(with_roles):
    own = {"PYTHONPATH": "/theirs", "RANK": "{all.rank}", "TEXT": "{learner.rank} {learner.lr} {{x}}"}
    *_, actor, learner = with_roles(1, {"PEERS": "{learner.addresses}", "http_proxy": "p"}, env=own)
    assert actor.env["PYTHONPATH"] == f"{learner.env['PYTHONPATH']}:/theirs"
    assert (actor.env["RANK"], actor.env["TEXT"]) == ("3", own["TEXT"]) and "TEXT" not in learner.env
    assert actor.env["PEERS"] == learner.env["PEERS"] == "127.0.0.2,127.0.0.3"
    assert set(ADDRESSES) <= set(actor.env["no_proxy"].split(","))


def test_a_rank_that_counts_over_all_roles_keeps_its_number_in_its_files(with_roles, monkeypatch):
    (learner,) = with_roles(2, {"RANK": "{all.rank}", "WORLD_SIZE": "{all.size}"})
    for name, value in learner.env.items():
        monkeypatch.setenv(name, value)
    assert (learner.env["RANK"], place()) == ("5", (1, 2))
