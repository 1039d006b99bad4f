"""The report's blame, which comes from the traces alone, against a host that is known to be slow."""

import json

from bpfkit.traces.analysis import measure

JOB = """
    import itertools
    import torch
    import torch._inductor.config  # or the profiler would load it while the host is slowed
    import torch.distributed as dist
    import bpfkit

    dist.init_process_group("gloo")
    weights = torch.rand(400, 400)
    for _ in bpfkit.steps(itertools.count()):
        for _ in range(10):
            weights @ weights
        dist.all_reduce(torch.ones(1000))
"""


def test_the_slowed_host_is_named_unless_the_event_touched_only_a_part_of_the_profile(here):
    here.write("job.py", JOB)
    flags = ["--profile", "torch", "--warmup", 2, "--profile-steps", 10, "--steps", 22]
    here("run", "--emulate", 2, *flags, "--event", "0s slow node2 4x", "--", "python", "job.py")
    report = here.in_process("report", "--json").json
    assert report["stragglers"] == [1]
    assert any(line.startswith("Rank 1 on node2 holds the others up") for line in report["verdict"])
    assert "it had events or restarts" in here("predict", "--bandwidth", 1, check=False).stderr

    (file,) = here.folder.glob("runs/*/run.json")
    lines = map(json.loads, (file.parent / "hosts/node2/rank1.steps.jsonl").read_text().splitlines())
    profiled = [line["end"] for line in lines if line["phase"] == "profiled"]
    stored = file.read_text()
    for moved in ("happened_s", "ended_s"):
        record = json.loads(stored)
        record["result"]["events"][0][moved] = profiled[4] - record["result"]["origins"]["node2"]
        file.write_text(json.dumps(record))
        analysis = measure(file.parent, afresh=True)
        assert "'slow node2 4x' touched them" in analysis.doubt
        assert not analysis.stragglers
