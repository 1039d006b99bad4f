"""Sample jobs, each run with `python -m bpfkit.job.workloads.NAME`."""
