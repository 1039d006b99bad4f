"""What a job gets where nobody says otherwise."""

from typing import Final

SAMPLE_COMMAND = ("python", "-m", "bpfkit.job.workloads.train")
RUNTIME = "docker"
LOCAL_RUNTIME = "process"  # on this machine and under Slurm, unless the job names an image
SLURM_RUNTIME = "apptainer"  # under Slurm, for a job that names an image
FILE_RUNTIME = "apptainer"  # for an image that is a file, a folder or an address with a scheme
IMAGE = "pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime"
LAUNCH = "per-gpu"
SERVERS = 1
SHM_BYTES = 8 << 30
PROFILE_STEPS = 5
WARMUP = 5
LIMITER = "tc"
RESTART: Final = "never"
FAIL_SEED = 1
GRACE_S = 60  # how long a host waits for a controller that may have died
SLURM_FOLDER = ".slurm"  # among the runs: what was submitted, and the store of Slurm's hosts
ARGUMENTS_VARIABLE = "BPFKIT_ARGUMENTS"  # holds the command line, as JSON, where `ps` must not show it
ARTIFACT_MANIFEST = "bpfkit-manifest.json"  # marks a folder that `export` wrote
