"""What a batch job's command may not be."""

from bpfkit.config.job import Job
from bpfkit.remote.transports import TRANSPORTS


def refuse_srun(job: Job) -> None:
    TRANSPORTS["srun"].check_job_command(job.command)
