"""Ranks that torchrun starts on two hosts are one job, or the run is invalid."""

JOIN = """
    import torch.distributed as dist
    dist.init_process_group("gloo")
    print("of", dist.get_world_size())
    dist.barrier()
"""


def test_a_wrapper_before_torchrun_gives_one_job(on_lab):
    on_lab.write("join.py", JOIN)
    assert on_lab("run", "--json", "--", "nice", "-n", "1", "torchrun", "join.py").json["valid"]
    assert "of 2" in on_lab.collected("node2", "rank1.log")


def test_ranks_that_each_form_their_own_group_are_invalid_and_the_fix_works(on_lab):
    on_lab.write("join.py", JOIN)
    on_lab.write("go.sh", "torchrun join.py")
    result = on_lab("run", "--json", "--", "sh", "go.sh").json
    assert not result["valid"]
    assert "the ranks were not one job" in result["reasons"][0]
    assert on_lab("run", "--json", "--launch", "per-host", "--", "sh", "go.sh").json["valid"]
