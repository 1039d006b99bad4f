"""Scripts that know nothing of bpfkit."""

import signal

import pytest

from bpfkit.job.rank.step_counter import Pacemaker


def step_spans(host, rank=0):
    events = host.json(f"rank{rank}.pt.trace.json")["traceEvents"]
    return {event["name"]: event for event in events if "Step#" in event["name"]}


@pytest.mark.parametrize(
    ("updates", "counted"),
    [
        ("aaa", "aaa"),
        ("ababab", "a.a.a."),  # two optimizers in each step
        ("abcabc", "a..a.."),
        ("aaabaaab", "aaa.aaa."),  # a critic, and now and then the generator
        ("aabbb", "aa.bb"),  # a second stage of training
    ],
)
def test_one_of_several_optimizers_sets_the_pace(updates, counted):
    pacemaker = Pacemaker()
    assert "".join(name if pacemaker.counts(name) else "." for name in updates) == counted


def test_a_step_counts_once_and_all_ranks_end_together(start):
    script = """
        import threading, time, torch
        from torch.distributed.optim import ZeroRedundancyOptimizer

        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 24
            def __getitem__(self, index):
                torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1).step()  # in a worker
                return torch.ones(4), torch.ones(1)

        torch.distributed.init_process_group("nccl")
        body, head = torch.nn.Linear(4, 4), torch.nn.Linear(4, 1)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(body, head))
        optimizers = [
            ZeroRedundancyOptimizer(body.parameters(), torch.optim.Adam),
            torch.optim.SGD(head.parameters(), lr=0.1),
        ]
        schedule = torch.optim.lr_scheduler.StepLR(optimizers[1], 1)
        for epoch in range(1000):
            loader = torch.utils.data.DataLoader(Data(), batch_size=3, num_workers=1)
            for index, (inputs, targets) in enumerate(loader):
                try:
                    (model(inputs) - targets).square().sum().backward()
                    if index % 2:
                        for optimizer in optimizers:
                            optimizer.step()
                        schedule.step()
                        print("updated")
                except Exception as error:
                    print("swallowed", error)
    """
    hosts = start(script, (1, 1), steps=7, backend="gloo", profiler="torch", profile_steps=50)

    for rank, host in enumerate(hosts):
        log = host.ends().text(f"rank{rank}.log")
        assert log.count("updated") == 6
        assert "swallowed" not in log and "UserWarning" not in log
        assert [step["samples"] for step in host.steps(f"rank{rank}")] == [6] * 7
        assert host.json(f"rank{rank}.info.json")["backend"] == "gloo"
        spans = step_spans(host, rank)
        assert sorted(spans) == [f"ProfilerStep#{step}" for step in range(3, 8)]
        ends = [span["ts"] + span["dur"] for span in spans.values()]
        for event in host.json(f"rank{rank}.pt.trace.json")["traceEvents"]:
            if event["name"].startswith("Optimizer.step"):
                assert not any(event["ts"] < end < event["ts"] + event["dur"] for end in ends)


THREE_STEPS = """
    import time, torch
    weight = torch.zeros(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=1)
    for _ in range(3):
        weight.sum().backward()
        optimizer.step()
"""


def test_a_script_that_is_stopped_inside_the_window_leaves_its_trace(start):
    host = start(THREE_STEPS + "    print('waiting'); time.sleep(600)", profiler="torch", batch_size=5)
    host.wait_for("rank0.log", "waiting")
    assert [step["samples"] for step in host.steps("rank0")] == [5] * 3
    host.process.send_signal(signal.SIGTERM)
    assert step_spans(host.ends(143, "stopped")).keys() == {"ProfilerStep#3", "UnfinishedStep#4"}


def test_steps_takes_over_from_the_hook_and_a_crash_inside_the_window_leaves_a_trace(start):
    rest = """
    import bpfkit
    compiled = torch.compile(optimizer.step, backend="eager")
    compiled()
    for batch in bpfkit.steps([torch.ones(6, 2)] * 2):
        optimizer.step()
        optimizer.step()
    raise ValueError
    """
    host = start(THREE_STEPS + rest, profiler="torch", warmup=4, profile_steps=9).ends(1, "failed")
    assert "\nValueError\n" in host.text("rank0.log")
    assert [step["samples"] for step in host.steps("rank0")] == [None] * 6  # a shape alone is no count
    assert step_spans(host).keys() == {"ProfilerStep#5", "ProfilerStep#6", "UnfinishedStep#7"}


COMPILED = """
    import torch
    from torch._dynamo.utils import counters

    class Broken(torch.nn.Linear):
        def forward(self, rows):
            rows = super().forward(rows)
            torch._dynamo.graph_break()
            return rows.relu()

    graphs = []
    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    whole = torch.compile(torch.nn.Sequential(torch.nn.Linear(4, 4)), backend=backend, fullgraph=True)
    layers = torch.nn.Sequential(*(Broken(4, 4) for _ in range(3)))
    broken = torch.compile(layers, backend=backend)
    learn = torch.compile(lambda rows: layers(rows).sum().backward(), backend=backend)
    optimizer = torch.optim.SGD([*whole.parameters(), *layers.parameters()], lr=0.1)
    for rows in torch.utils.data.DataLoader(torch.randn(18, 4), 3):
        broken(whole(rows)).sum().backward()
        learn(rows)
        optimizer.step()
    print("graphs", len(graphs), "frames", dict(counters["frames"]))
"""


def test_the_hooks_change_nothing_that_torch_compile_makes(start):
    hooked = start(COMPILED).ends()
    bare = start(COMPILED, command=["python", "-E", "train.py"]).ends()
    assert "graphs" in bare.text("rank0.log") and not bare.steps("rank0")
    assert hooked.text("rank0.log") == bare.text("rank0.log")
    assert [step["samples"] for step in hooked.steps("rank0")] == [3] * 6


def test_whole_graphs_stay_whole_around_ddp_and_around_an_update(start):
    script = """
        import torch, bpfkit

        class Descent(torch.optim.Optimizer):
            @torch.no_grad()
            def step(self):
                for weight in self.param_groups[0]["params"]:
                    weight.sub_(1)

        torch.distributed.init_process_group("gloo")
        torch._dynamo.config.optimize_ddp = "python_reducer"
        layer = torch.nn.Linear(4, 1)
        torch.nn.init.zeros_(layer.bias)
        whole = torch.compile(backend="eager", fullgraph=True)
        model = whole(torch.nn.parallel.DistributedDataParallel(layer))
        optimizer = Descent(layer.parameters(), {})
        for update in (whole(optimizer.step), whole(lambda: optimizer.step())):
            for _ in bpfkit.steps(range(3)):
                model(torch.ones(2, 4)).sum().backward()
                update()
        print("bias", layer.bias.item())
    """
    host = start(script).ends()
    assert "bias -6.0" in host.text("rank0.log")
    assert len(host.steps("rank0")) == 6 and host.json("rank0.info.json")["has_graphed_steps"]


def test_saving_in_the_background_and_drawing_twice_in_a_pass_are_counted_right(start):
    script = """
        import pickle, threading, time, torch, bpfkit

        class SlowDisk:
            write = staticmethod(lambda data: time.sleep(0.05))
            flush = staticmethod(int)

        model = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        save = pickle.loads(pickle.dumps(torch.save))
        threading.Thread(target=save, args=(model.state_dict(), SlowDisk())).start()
        batches = iter(torch.utils.data.DataLoader(torch.randn(24, 4), 3))
        for rows in bpfkit.steps(batches):
            model(rows).sum().backward()
            model(next(batches)).sum().backward()
            optimizer.step()
    """
    assert [step["samples"] for step in start(script).ends().steps("rank0")] == [6] * 4
