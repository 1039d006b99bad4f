"""The checkpoint hook under a restart policy."""

import re

import pytest

# The rank CRASH dies in its first life, while it saves step 12.
SCRIPT = """
import os, random, bpfkit
rank, seen = int(os.environ["RANK"]), []
name = os.environ.get("NAME", "state").format(rank=rank)
random.seed(1)
def save(folder):
    if str(rank) in os.environ["SAVERS"]:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(" ".join(seen))
    if len(seen) == 12 and os.environ["CRASH"] == str(rank) and os.environ["BPFKIT_RESTARTS"] == "0":
        (folder / name).write_text("torn")
        os._exit(5)
def load(folder):
    seen[:] = (folder / os.environ.get("READS", name)).read_text().split()
for epoch in range(3):
    for batch in bpfkit.steps(range(5), checkpoint=save, restore=load):
        seen.append(f"{epoch}:{batch}:{random.random()}")
print("result", *seen)
"""


def results(hosts):
    return {found for host in hosts for found in re.findall("result.*", host.ends().logs())}


def numbers(host, rank):
    return [line["step"] for line in host.steps(f"rank{rank}")]


@pytest.mark.parametrize(("savers", "name"), [("0", "deep/state"), ("012", "state{rank}")])
def test_a_death_in_a_save_takes_all_ranks_back_to_the_last_whole_checkpoint(start, savers, name):
    env = {"SAVERS": savers, "NAME": name}
    expected = results([start(SCRIPT, env={**env, "CRASH": "none"})])

    first, second = start(nproc=(1, 2), env={**env, "CRASH": "0"}, restart="job", checkpoint_every=4)

    assert results([first, second]) == expected
    for host, rank in (first, 0), (second, 1), (second, 2):
        assert numbers(host, rank)[-7:] == list(range(9, 16))
        assert [line["step"] for line in host.steps(f"rank{rank}") if line.get("is_own_count")] == [1, 9]
    assert [path.name for path in (first.control / "checkpoints").iterdir()] == ["12"]


def test_a_checkpoint_that_only_one_host_had_finished_is_passed_over(start):
    # As if the kill had come between the two hosts' renames.
    ahead = """
if rank == 0 and os.environ["BPFKIT_RESTARTS"] == "1":
    import json
    folder = json.loads(os.environ["BPFKIT_SAVING"])["folder"]
    os.rename(f"{folder}/.saving-12", f"{folder}/12")
for epoch"""
    script, env = SCRIPT.replace("\nfor epoch", ahead), {"SAVERS": "01", "CRASH": "0"}
    first, second = start(script, nproc=(1, 1), env=env, restart="job", checkpoint_every=4)

    assert len(results([first, second])) == 1
    assert numbers(first, 0) == [*range(1, 13), *range(9, 16)]


def test_a_host_that_restarts_alone_resumes_from_its_own_checkpoint(start):
    env = {"SAVERS": "01", "CRASH": "1"}
    first, second = start(SCRIPT, nproc=(1, 1), env=env, restart="host", checkpoint_every=4)

    assert len(results([first, second])) == 1
    assert numbers(first, 0) == list(range(1, 16))
    assert numbers(second, 1) == [*range(1, 13), *range(9, 16)]


def test_a_file_that_only_another_host_has_gets_the_reason(start):
    env = {"SAVERS": "01", "NAME": "state{rank}", "READS": "state0", "CRASH": "0"}
    _, second = start(SCRIPT, nproc=(1, 1), env=env, restart="job", checkpoint_every=4)

    second.process.wait(180)
    assert "each host has what its own ranks saved" in second.logs()


def test_a_hook_that_is_never_called_is_pointed_out(start):
    host = start(SCRIPT, env={"SAVERS": "0", "CRASH": "0"}, restart="job").ends()

    assert "--checkpoint-every" in host.text("rank0.log")
