"""The live queue's own database."""

from contextlib import closing
from pathlib import Path

from bpfkit.errors import InputError
from bpfkit.sched.job_trace import JobTrace
from bpfkit.sched.readers.jobs_csv import ReadOptions


def read_history(path: Path, options: ReadOptions) -> JobTrace:
    from bpfkit.sched.queue.history import trace_of
    from bpfkit.sched.queue.store import Store

    with closing(Store(path, read_only=True)) as store:
        trace = trace_of(store.everything())
    if not options.keep_models:
        trace.jobs = [job._replace(model=None) for job in trace.jobs]
    for job in trace.jobs:
        if job.model is not None and job.model not in options.models:
            raise InputError(
                f"{path}, job {job.job_id}: unknown model {job.model!r}. "
                "Give the --sensitivity FILE that the queue had, or use --models none"
            )
    return trace
