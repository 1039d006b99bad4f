---
argument_specs:
  main:
    short_description: Start a job on all hosts or on none. Its other entry points are status, wait and stop.
    options:
      job_command:
        type: list
        description: The argument list; by default the sample workload.
      job_runtime:
        type: str
        description: >-
          docker, podman, apptainer or process; by default bpfkit_runtime, or else apptainer for a .sif image
          and docker for others.
      job_image:
        type: str
        description: By default bpfkit_image, or an official PyTorch image.
      job_mounts:
        type: list
        description: Texts such as /data:/data:ro, added to bpfkit_mounts.
      job_env:
        type: dict
        description: Variables, added to bpfkit_env.
      job_cwd:
        type: str
        description: The working folder, which must be on the hosts or in a mount.
      job_launch:
        type: str
        description: per-gpu, per-host, mpi or byteps.
      job_servers:
        type: int
        description: The number of BytePS servers.
      job_gpus:
        type: raw
        description: Indexes such as 0,1; by default bpfkit_gpus, or all.
      job_nproc:
        type: int
        description: Ranks per host; by default one per GPU.
      job_cpus:
        type: float
        description: Cores per host.
      job_memory_gib:
        type: float
        description: Memory per host.
      job_shm_gib:
        type: float
        description: Shared memory per host.
      job_port:
        type: int
        description: The rendezvous port; by default a free one.
      job_backend:
        type: str
        description: nccl or gloo.
      job_profile:
        type: str
        description: A name in collect/, or a YAML file.
      job_profile_steps:
        type: int
        description: Steps in the profiled window.
      job_steps:
        type: int
        description: End the job after this many steps.
      job_warmup:
        type: int
        description: Steps left out of the step time.
      job_batch_size:
        type: int
        description: Each rank's own samples in a step, over all accumulated batches.
      job_global_batch_size:
        type: int
        description: All ranks' samples in a step, with shared ones counted once.
      job_tokens_per_sample:
        type: int
        description: A sample's tokens, for tokens a second.
      job_metrics:
        type: dict
        description: Patterns that find metrics in the job's output, by name.
      job_until:
        type: str
        description: End the job at a target, such as loss<=2.5.
      job_spare_ports:
        type: raw
        description: Ports that go round limits, delays and loss, such as 29510 or 29510-29519.
      job_events:
        type: list
        elements: str
        description: Events, such as 20s kill node2.
      job_fail_every:
        type: str
        description: Kill a host's part of the job this often, at random.
      job_fail_seed:
        type: raw
        description: The seed of those failures.
      job_restart:
        type: str
        description: What starts again after a failure, which is job, host or never.
      job_checkpoint_every:
        type: raw
        description: The steps between calls of the script's checkpoint hook.
      job_timeout:
        type: raw
        description: Stop the job after this long, as in 90s or 2h.
      job_separate_groups:
        type: bool
        description: The ranks need not join one process group.
      job_shared_cores:
        type: bool
        description: Other work on the cores is part of the experiment.
      job_install:
        type: dict
        description: pip and shell lists, and the text of a requirements file, to install first.
      job_before:
        type: path
        description: A file of tasks to run before the job.
      job_after:
        type: path
        description: A file of tasks to run after it.
      job_bandwidth:
        type: raw
        description: A rate per host such as 10 (Gbit/s) or 500mbit, or unlimited, for as long as the job runs.
      job_latency:
        type: raw
        description: A time such as 20ms that is added to the round trip between hosts, or none.
      job_jitter:
        type: raw
        description: The most that the latency varies either way, such as 2ms.
      job_loss:
        type: raw
        description: The share of packets lost in each direction, such as 0.1%, or none.
      job_limiter:
        type: str
        choices: [tc, mlnx, ip, pace]
        description: What enforces the bandwidth. Only pace needs no root.
      job_sites:
        type: raw
        description: Sites with their hosts, or a list of groups. Links are then limited only between them.
      job_between:
        type: list
        elements: dict
        description: Pairs of sites with their own values, as under `between` in bpfkit.yml.
      job_gpu_clock_mhz:
        type: int
        description: For as long as the job runs.
      job_gpu_power_w:
        type: int
        description: For as long as the job runs.
      job_conditions:
        type: dict
        description: Any conditions for as long as the job runs, under their keys in bpfkit.yml.
      job_force:
        type: bool
        description: Use GPUs and replace conditions that are somebody else's.
      job_run:
        type: str
        description: The run's id; by default a new one at a start, and else the latest.
      job_runs_dir:
        type: path
        description: Where run records are kept on this machine.
