"""Rank R gives 10^R, so the sum shows each rank that took part."""

import os

import pytest


def test_a_bare_torchrun(job, collected):
    script = """
        import os, pathlib, torch, torch.distributed as dist

        dist.init_process_group("gloo")
        total = torch.tensor(10 ** dist.get_rank())
        dist.all_reduce(total)
        pathlib.Path(os.environ["BPFKIT_OUT"], f"sum{dist.get_rank()}").write_text(str(int(total)))
        dist.barrier()
        dist.destroy_process_group()
    """
    job("run", "--", "torchrun", "train.py", script=script)
    assert collected("sum*") == {"node1/sum0": "11", "node2/sum1": "11"}


def test_jax_with_cpu_collectives(job, collected):
    script = """
        import os, pathlib, bpfkit, jax, numpy

        bpfkit.init_jax()
        rank, add = jax.process_index(), jax.pmap(lambda mine: jax.lax.psum(mine, "ranks"), "ranks")
        for _ in bpfkit.steps(range(100), samples=3):
            total = add(numpy.array([10**rank])).addressable_data(0).item()
            pathlib.Path(os.environ["BPFKIT_OUT"], f"sum{rank}").write_text(str(total))
    """
    result = job("run", "--steps", 8, "--", "python", "train.py", script=script)
    assert collected("sum*") == {"node1/sum0": "11", "node2/sum1": "11"}
    assert (result["steps"], result["global_batch_size"], result["valid"]) == (8, 6, True)


@pytest.mark.skipif(not os.path.exists("/usr/bin/mpirun"), reason="needs the package openmpi-bin")
@pytest.mark.parametrize(
    "command", [["mpirun", "python", "train.py"], ["sh", "-c", "mpiexec python train.py"]]
)
def test_open_mpi_with_a_key_made_for_the_run(job, collected, cluster, command):
    script = """
        import ctypes, os, pathlib

        mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
        names = ("ompi_mpi_int", "ompi_mpi_op_sum", "ompi_mpi_comm_world")
        integer, add, world = (ctypes.byref(ctypes.c_char.in_dll(mpi, name)) for name in names)
        rank, total = ctypes.c_int(), ctypes.c_int()
        mpi.MPI_Init(None, None)
        mpi.MPI_Comm_rank(world, ctypes.byref(rank))
        mine = ctypes.c_int(10**rank.value)
        mpi.MPI_Allreduce(ctypes.byref(mine), ctypes.byref(total), 1, integer, add, world)
        mpi.MPI_Finalize()
        pathlib.Path(os.environ["BPFKIT_OUT"], f"sum{rank.value}").write_text(f"{total.value} {os.getuid()}")
    """
    job("run", "--launch", "mpi", "--nproc", 2, "--", *command, script=script)
    uid = cluster.run("node1", "id -u ada").stdout.strip()
    places = ["node1/sum0", "node1/sum1", "node2/sum2", "node2/sum3"]
    assert collected("sum*") == dict.fromkeys(places, f"1111 {uid}")
    assert "WARNING" not in collected("rank0.log")["node1/rank0.log"]
    users_key = cluster.key.with_suffix(".pub").read_text().split()[1]
    for host in cluster.hosts:
        search = f"grep -rlF -e 'PRIVATE KEY' -e '{users_key}' /var/tmp/bpfkit-{uid}/runs"
        assert not cluster.run(host.name, search, check=False).stdout
