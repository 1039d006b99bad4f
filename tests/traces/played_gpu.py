"""A host and its GPU, played call by call. A job played under two conditions checks a prediction."""

from collections import defaultdict
from contextlib import contextmanager
from itertools import count

from tests.traces.synthetic import ALL_REDUCE, START_US, span

COMPUTE, COMM, SIDE, EMPTY = 7, 20, 24, 30
CALL_US, LAUNCH_US, GAP_US, QUEUE_DEPTH = 4, 5, 1, 1024


class PlayedGpu:
    def __init__(self, records_syncs=False):
        self._events, self.now, self.records_syncs = [], START_US, records_syncs
        self._ids, self._free, self._ends = count(1), defaultdict(int), []

    @property
    def events(self):
        """Kineto omits the waits of a stream that did no work (its `logDeferredEvents`)."""
        worked = {one["tid"] for one in self._events if one["cat"] in ("kernel", "gpu_memcpy")}
        return [one for one in self._events if one["name"] != "Stream Wait Event" or one["tid"] in worked]

    @contextmanager
    def inside(self, name, cat="user_annotation", **args):
        began = self.now
        yield
        self._events.append(span(cat, name, began, self.now - began, **args))

    def work(self, us, name="aten::mm"):
        with self.inside(name, "cpu_op"):
            self.now += us

    def call(self, name, until=0):
        link = next(self._ids)
        with self.inside(name, "cuda_runtime", correlation=link):
            self.now = max(self.now, until) + CALL_US
        return link

    def kernel(self, us, name="gemm", stream=COMPUTE, **args):
        has_room = self._ends[-QUEUE_DEPTH] if len(self._ends) >= QUEUE_DEPTH else 0
        link = self.call("cudaLaunchKernel", has_room)
        self._run(
            "kernel", name, stream, max(self.now + LAUNCH_US, self._free[stream] + GAP_US), us, link, args
        )

    def copy_to_host(self):
        start = max(self.now + LAUNCH_US, self._free[COMPUTE] + GAP_US)
        link = self.call("cudaMemcpyAsync", start + 10)
        self._run("gpu_memcpy", "Memcpy DtoH (Device -> Pageable)", COMPUTE, start, 10, link, {})

    def copy_from_host(self):
        start = max(self.now + LAUNCH_US, self._free[COMPUTE] + GAP_US)
        link = self.call("cudaMemcpyAsync", start + 950)
        self._run("gpu_memcpy", "Memcpy HtoD (Pageable -> Device)", COMPUTE, start, 1000, link, {})

    def mark(self, stream):
        return stream, self._free[stream], self.call("cudaEventRecord")

    def wait(self, stream, mark):
        self._free[stream] = max(self._free[stream], mark[1])
        self._record("Stream Wait Event", stream, self.call("cudaStreamWaitEvent"), mark)

    def sync_event(self, mark):
        self._record("Event Sync", -1, self.call("cudaEventSynchronize", mark[1]), mark)

    def sync_stream(self):
        self._record("Stream Sync", COMPUTE, self.call("cudaStreamSynchronize", self._free[COMPUTE]))

    def sync_device(self):
        self.call("cudaDeviceSynchronize", max(self._free.values()))

    def all_reduce(self, us, size, ranks=2, caller=COMPUTE):
        told = {
            "Collective name": "allreduce",
            "In msg nelems": size // 4,
            "dtype": "Float",
            "Group size": ranks,
        }
        with self.inside("record_param_comms", "cpu_op"):
            self.wait(COMM, self.mark(caller))
            self.kernel(us, ALL_REDUCE, COMM, **told)
            return self.mark(COMM)

    def relay(self, mark):
        """Pass a wait on through a stream that does nothing else, as a future's callback does."""
        self.wait(EMPTY, mark)
        return self.mark(EMPTY)

    def play(self, step, steps=4):
        for number in range(steps):
            with self.inside(f"ProfilerStep#{number}"):
                step(self)
        return self

    @property
    def length_ms(self):
        return (max(self.now, *self._ends) - START_US) / 1e3

    def _run(self, cat, name, stream, start, us, link, args):
        self._events.append(span(cat, name, start, us, 0, stream, stream=stream, correlation=link, **args))
        self._free[stream] = start + us
        self._ends.append(start + us)

    def _record(self, name, stream, link, mark=None):
        if self.records_syncs:
            args = {"wait_on_stream": mark[0], "wait_on_cuda_event_record_corr_id": mark[2]} if mark else {}
            self._events.append(
                span("cuda_sync", name, self.now, 0, 0, stream, stream=stream, correlation=link, **args)
            )
