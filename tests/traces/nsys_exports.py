"""Writes small exports with the tables of Nsight Systems. Times are given in microseconds."""

import itertools
import sqlite3
import struct

BEGAN_NS = 1_779_782_330_176_752_435
SECRET = "do-not-share-7f3a"
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<(unsigned long)4096>)"
SIZED, CREATED = 16777220, 16777218
ON_DEVICE = "start, end, deviceId, streamId, correlationId, globalPid"
SCHEMA = f"""
CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL ({ON_DEVICE}, demangledName);
CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY ({ON_DEVICE}, copyKind);
CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE ({ON_DEVICE}, graphId);
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, nameId);
CREATE TABLE CUPTI_ACTIVITY_KIND_CUDA_EVENT (deviceId, globalPid, correlationId, streamId, eventId);
CREATE TABLE CUPTI_ACTIVITY_KIND_SYNCHRONIZATION
  (deviceId, globalPid, correlationId, streamId, eventId, syncType);
CREATE TABLE NVTX_EVENTS (start, end, eventType, globalTid, text, textId, domainId, binaryData);
CREATE TABLE NVTX_PAYLOAD_SCHEMAS (domainId, schemaId, payloadSize);
INSERT INTO NVTX_PAYLOAD_SCHEMAS VALUES (1, {SIZED}, 16), (1, {CREATED}, 24);
CREATE TABLE NVTX_PAYLOAD_SCHEMA_ENTRIES (domainId, schemaId, type, name, offset);
INSERT INTO NVTX_PAYLOAD_SCHEMA_ENTRIES VALUES
  (1, {SIZED}, 18, 'NCCL communicator ID', NULL), (1, {SIZED}, 22, 'Message size [bytes]', 8),
  (1, {CREATED}, 18, 'NCCL communicator ID', NULL), (1, {CREATED}, 5, 'No. of ranks', 8);
CREATE TABLE TARGET_INFO_SESSION_START_TIME (utcEpochNs);
INSERT INTO TARGET_INFO_SESSION_START_TIME VALUES ({BEGAN_NS});
CREATE TABLE TARGET_INFO_SYSTEM_ENV (name, value);
INSERT INTO TARGET_INFO_SYSTEM_ENV VALUES ('DeviceEnvironment', 'KEY={SECRET}'), ('Hostname', 'node0');
CREATE TABLE META_DATA_CAPTURE (name, value);
INSERT INTO META_DATA_CAPTURE VALUES ('PROCESS_0:ENVIRONMENT_VARIABLE', 'KEY={SECRET}');
CREATE TABLE ProcessStreams (globalPid, filenameId, contentId);
INSERT INTO StringIds VALUES (0, 'the job printed {SECRET}');
INSERT INTO ProcessStreams VALUES (0, 0, 0);
CREATE TABLE PROCESSES (globalPid, pid, name);
"""


def sized(size, communicator=0xABC):
    return struct.pack("<8xQQ8xQQ", SIZED, 16, communicator, size)


def created(members, communicator=0xABC):
    return struct.pack("<8xQQ8xQi12x", CREATED, 24, communicator, members)


class Export:
    def __init__(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        self.database = sqlite3.connect(path)
        self.database.executescript("PRAGMA synchronous = OFF;" + SCHEMA)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.database.commit()
        self.database.close()

    def add(self, table, *values):
        marks = ", ".join("?" * len(values))
        return self.database.execute(f"INSERT INTO {table} VALUES ({marks})", values).lastrowid

    def string(self, text):
        return self.add("StringIds", None, text)


class Process:
    def __init__(self, export, pid, device=0):
        self.export, self.device = export, device
        self.process = 1 << 48 | pid << 24
        self.thread = self.process | pid
        self.ids = itertools.count(1)  # Every process counts from the same number.
        export.add("PROCESSES", self.process, pid, f"train.py --key {SECRET}")

    def call(self, name, start, end):
        number = next(self.ids)
        row = start * 1000, end * 1000, self.thread, number, self.export.string(name)
        self.export.add("CUPTI_ACTIVITY_KIND_RUNTIME", *row)
        return number

    def on_device(self, kind, start, end, call, detail, stream=7):
        row = start * 1000, end * 1000, self.device, stream, call, self.process, detail
        self.export.add(f"CUPTI_ACTIVITY_KIND_{kind}", *row)

    def kernel(self, name, launched, start, end, stream=7):
        call = self.call("cudaLaunchKernel_v7000", launched, launched + 2)
        self.on_device("KERNEL", start, end, call, self.export.string(name), stream)

    def about_event(self, kind, name, at, *stream_event_and_type):
        call = self.call(name, at, at + 2)
        self.export.add(
            f"CUPTI_ACTIVITY_KIND_{kind}", self.device, self.process, call, *stream_event_and_type
        )

    def range(self, name, start, end):
        self.export.add("NVTX_EVENTS", start * 1000, end and end * 1000, 59, self.thread, name, None, 0, None)

    def nccl(self, name, start, end, blob=None):
        row = start * 1000, end * 1000, 59, self.thread, None, self.export.string(name), 1, blob
        self.export.add("NVTX_EVENTS", *row)

    def group(self, at, calls, kernel, start, end):
        """Call NCCL as torch does, so that the kernel is launched by the group's end."""
        self.nccl("ncclGroupStart", at, at + 1)
        for place, (name, blob) in enumerate(calls, 1):
            self.nccl(name, at + 2 * place, at + 2 * place + 1, blob)
        self.nccl("ncclGroupEnd", at + 20, at + 30)
        self.kernel(kernel, at + 22, start, end)

    def train(self, call="ncclAllReduce", size=1_000_000, compute=6000):
        """Run steps 3 to 6, each of 10 ms. The collective ends 8.1 ms in, and the host waits for it."""
        for step in range(3, 7):
            at = step * 10_000
            self.range(f"ProfilerStep#{step}", at, at + 10_000)
            self.range(f"aten::mm, seq = {step}, op_id = {step}", at + 40, at + 60)
            self.kernel("gemm", at + 50, at + 100, at + 100 + compute)
            self.group(at + 200, [(call, size and sized(size))], ALL_REDUCE, at + 100 + compute, at + 8100)
            self.call("cudaStreamSynchronize_v3020", at + 300, at + 8110)


def two_ranks(path, members=2, **training):
    """Write one host's export. The process with the higher id has the first GPU, and computes less."""
    with Export(path) as export:
        for process, compute in ((Process(export, 90, 1), 6000), (Process(export, 91, 0), 5000)):
            if members:
                process.nccl("ncclCommInitRankConfig", 10, 20, created(members))
            process.train(compute=compute, **training)
    return path
