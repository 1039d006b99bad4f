"""The traces of a GPipe schedule, played out from the time that each piece of work takes."""

from itertools import count

from tests.traces.synthetic import START_US, span

SEND_RECV = "ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<4096ul>)"
ELEMENTS = 250_000  # of floats, so a message is 1 MB


class Gloo:
    """A rank on a CPU. `place` is a peer's number in the pipeline's group."""

    def __init__(self, place=lambda peer: peer):
        self.events, self.place = [], place

    def work(self, start, length):
        self.events.append(span("cpu_op", "aten::mm", start, length))

    def message(self, op, peer, start, end):
        scalars = {"Concrete Inputs": ["", "", str(self.place(peer)), "0"]}
        shapes = {"Input Dims": [[ELEMENTS]], "Input type": ["float"]}
        call = {"send": "c10d::send", "recv": "c10d::recv_"}[op]
        self.events.append(span("cpu_op", call, start, 0.01, **scalars))
        self.events.append(
            span("user_annotation", f"gloo:{op}", start + 0.005, end - start - 0.005, **shapes)
        )


class Nccl:
    """A rank on a GPU, whose host launches everything just in time."""

    def __init__(self):
        self.events, self.ids = [], count(1)

    def kernel(self, name, stream, start, length):
        link = next(self.ids)
        self.events.append(span("cuda_runtime", "cuLaunchKernelEx", start, 0.01, correlation=link))
        self.events.append(span("kernel", name, start, length, 0, stream, stream=stream, correlation=link))

    def work(self, start, length):
        self.kernel("gemm", 7, start, length)

    def call(self, op, peer, start):
        told = {"Collective name": op, "In msg nelems": ELEMENTS, "dtype": "Float", "Process Group Name": "0"}
        told["Dst Rank" if op == "send" else "Src Rank"] = peer
        self.events.append(span("cpu_op", "c10d::send" if op == "send" else "c10d::recv_", start, 0.2))
        self.events.append(span("cpu_op", "record_param_comms", start + 0.05, 0.1, **told))

    def message(self, op, peer, start, end):
        self.call(op, peer, start)
        self.kernel(SEND_RECV, 20, start + 0.25, end - start - 0.25)
        self.events.append(span("cuda_runtime", "cudaDeviceSynchronize", start + 0.3, end - start - 0.3))


def gpipe(work_us, transfer_us, microbatches=4, steps=4, writer=Gloo, ranks=None):
    """Each stage's events. `work_us` is each stage's time for a microbatch, forwards and backwards alike.

    A send blocks until the message has arrived, which takes `transfer_us` once both sides are there.
    """
    ranks = ranks or range(len(work_us))
    stages, now = [writer() for _ in work_us], [START_US] * len(work_us)
    for step in range(-1, steps):
        begun, now = now, [time + 1 for time in now]
        for order in (range(len(stages)), range(len(stages))[::-1]):
            for _ in range(microbatches):
                for stage, following in zip(order, [*order[1:], None], strict=True):
                    stages[stage].work(now[stage], work_us[stage])
                    now[stage] += work_us[stage]
                    if following is not None:
                        arrived = max(now[stage], now[following]) + transfer_us
                        stages[stage].message("send", ranks[following], now[stage], arrived)
                        stages[following].message("recv", ranks[stage], now[following], arrived)
                        now[stage] = now[following] = arrived
        for own, start, end in zip(stages, begun, now, strict=True):
            own.events.append(span("user_annotation", f"ProfilerStep#{step}", start, end - start))
            if step < 0:  # The stages begin this one together, as they never will again.
                own.events.clear()
    return [own.events for own in stages]
