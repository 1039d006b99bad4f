import re
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

from bpfkit.job.rank.stop_agreement import StopAgreement

# Rank 1 asks for its own host's preemption, so that the step is known.
ASK = """
    import os, pathlib, bpfkit
    rank = int(os.environ["RANK"])
    def ask_if(now):
        if rank == 1 and os.environ.get("STOP_AT") == now:
            pathlib.Path(os.environ["BPFKIT_CONTROL"], "preempt").touch()
"""

PLAIN = """
    import itertools, random
    random.seed(rank)
    seen, stream = [], itertools.count()
    def save(folder):
        (folder / f"state{rank}").mkdir()
        (folder / f"state{rank}/seen").write_text(" ".join(seen))
        if rank == 1 and "CRASH" in os.environ:
            os._exit(5)
    def load(folder):
        seen[:] = (folder / f"state{rank}/seen").read_text().split()
    def shuffled():
        yield from random.sample(range(100), 3)
    class Loader:
        __iter__ = staticmethod(shuffled)
    for epoch in range(4):
        loader = Loader() if epoch % 2 else itertools.islice(stream, 3)
        for batch in bpfkit.steps(loader, checkpoint=save, restore=load):
            seen.append(f"{epoch}:{batch}:{random.random()}")
            ask_if(str(len(seen)))
        seen[-1:] = [item + "." for item in seen[-1:]]
    print("result", *seen)
"""

TORCH = """
    import torch
    torch.distributed.init_process_group("gloo")
    torch.manual_seed(rank)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    parts = model, optimizer, schedule
    loader = torch.utils.data.DataLoader(torch.randn(20, 4), batch_size=4, shuffle=True)
    def save(folder):
        if rank == 0:
            torch.save([part.state_dict() for part in parts], folder / "state.pt")
    def load(folder):
        for part, state in zip(parts, torch.load(folder / "state.pt")):
            part.load_state_dict(state)
    for epoch in range(3):
        for index, batch in bpfkit.steps(enumerate(loader), checkpoint=save, restore=load):
            optimizer.zero_grad()
            parallel(batch).square().sum().backward()
            optimizer.step()
            ask_if(f"{epoch}.{index}")
        schedule.step()
    print("result", [weight.tolist() for weight in model.parameters()])
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
"""


def lease(folder):
    return {"lease": {"seconds": 600, "checkpoint_dir": str(folder)}}


def results(hosts):
    return [re.search("result.*", host.ends().logs())[0] for host in hosts]


def step_numbers(hosts):
    return [[step["step"] for step in host.steps(f"rank{rank}")] for rank, host in enumerate(hosts)]


def test_a_job_that_is_preempted_again_and_again_does_what_an_undisturbed_one_does(start, tmp_path):
    expected = results(start(ASK + PLAIN, (1, 1)))
    done = 0
    for stop in 2, 5, 6, 8, 11:  # 6 is the last step of a loop
        hosts = start(nproc=(1, 1), env={"STOP_AT": str(stop)}, **lease(tmp_path / "saved"))
        for host in hosts:
            assert (host.ends(0, "preempted").out / "preemptible").exists()
        assert step_numbers(hosts) == [list(range(done + 1, stop + 1))] * 2
        done = stop
    hosts = start(nproc=(1, 1), **lease(tmp_path / "saved"))
    assert results(hosts) == expected
    assert hosts[0].steps("rank0")[0]["phase"] == "warmup"


def test_a_save_that_breaks_off_keeps_the_checkpoint_before_it(start, tmp_path):
    expected = results(start(ASK + PLAIN, (1, 1)))
    for host in start(nproc=(1, 1), env={"STOP_AT": "2"}, **lease(tmp_path / "saved")):
        host.ends(0, "preempted")
    first, second = start(nproc=(1, 1), env={"STOP_AT": "4", "CRASH": "1"}, **lease(tmp_path / "saved"))
    assert "the checkpoint was not kept" in first.ends(1, "failed").logs()
    second.ends(5, "failed")
    for host in start(nproc=(1, 1), env={"STOP_AT": "4"}, **lease(tmp_path / "saved")):
        host.ends(0, "preempted")
    assert results(start(nproc=(1, 1), **lease(tmp_path / "saved"))) == expected


def test_a_checkpoint_that_reached_only_some_hosts_is_refused(start, tmp_path):
    for host in start(ASK + PLAIN, (1, 1), env={"STOP_AT": "2"}, **lease(tmp_path / "saved")):
        host.ends(0, "preempted")
    for host in start(nproc=(1, 1), per_host=[lease(tmp_path / "saved"), lease(tmp_path / "empty")]):
        assert "only some of the job's hosts have a checkpoint" in host.ends(1, "failed").logs()


def test_a_job_without_a_hook_is_not_preemptible(start, tmp_path):
    script = ASK + "    for _ in bpfkit.steps(range(3)): ask_if('now')"
    host = start(script, (2,), env={"STOP_AT": "now"}, **lease(tmp_path / "saved")).ends()
    assert len(host.steps("rank1")) == 3
    assert not (host.out / "preemptible").exists()


def test_a_torch_job_resumes_elsewhere_and_ends_with_the_same_weights(start, tmp_path):
    undisturbed = start(ASK + TORCH, (1, 1))
    folders = [tmp_path / "first", tmp_path / "second"]
    hosts = start(nproc=(1, 1), env={"STOP_AT": "1.1"}, per_host=[lease(folder) for folder in folders])
    for host, folder in zip(hosts, folders, strict=True):
        host.ends(0, "preempted")
        shutil.copytree(folder, tmp_path / "carried", dirs_exist_ok=True)

    hosts = start(nproc=(1, 1), **lease(tmp_path / "carried"))
    assert results(hosts) == results(undisturbed)
    assert step_numbers(hosts) == [list(range(8, 16))] * 2


def test_the_vote_ignores_a_stranger_and_outlives_a_rank(wait_until):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()

    def knock():
        with socket.socket() as stranger:
            return stranger.connect_ex(address) == 0 and stranger.send(b"bpfkit other\n")

    with ThreadPoolExecutor(3) as pool:
        chair = pool.submit(StopAgreement, *address, "run", 0, 3)
        wait_until(knock)
        others = [StopAgreement(*address, "run", rank, 3) for rank in (1, 2)]
        votes = [chair.result(), *others]
        assert list(pool.map(StopAgreement.anyone, votes, [False, False, False])) == [False] * 3
        assert list(pool.map(StopAgreement.anyone, votes, [False, False, True])) == [True] * 3
        votes.pop().close()
        assert list(pool.map(StopAgreement.anyone, votes, [True, True])) == [False] * 2
