run --dry-run:
  .: [hosts, run]
  .hosts[]: [address, changed, conditions, gpus, host, interface, name, nproc, ranks]
run:
  .: [backend, background_samples_per_step, checks, clock_mhz, conditions, energy_j, exit_code, failure, global_batch_size,
    gpus_used, mean_step_ms, measured_steps, metrics, path, ranks, reasons, run, samples_per_s, samples_withheld,
    slurm_job, state, step_ms, step_ms_p10, step_ms_p90, steps, steps_to_target, target, time_to_target_s, transport,
    valid]
  .checks[]: [detail, name, state]
  .ranks[]: [batch_size, host, mean_step_ms, measured_steps, rank, step_ms, step_ms_p10, step_ms_p90, steps]
the job's variables:
  under BytePS: [BPFKIT_OUT, BPFKIT_RUN, BPF_INSTALL, BYTEPS_LOCAL_RANK, BYTEPS_LOCAL_SIZE, CUDA_DEVICE_ORDER, DMLC_INTERFACE,
    DMLC_NUM_SERVER, DMLC_NUM_WORKER, DMLC_PS_ROOT_PORT, DMLC_PS_ROOT_URI, DMLC_WORKER_ID, GLOO_SOCKET_IFNAME, GROUP_RANK,
    GROUP_WORLD_SIZE, HOST_LIST, JAX_COORDINATOR_ADDRESS, JAX_COORDINATOR_BIND_ADDRESS, JAX_LOCAL_PROCESS_ID, JAX_PROCESS_COUNT,
    JAX_PROCESS_ID, LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_ADDR, MASTER_PORT, NCCL_DEBUG, NCCL_DEBUG_FILE, NCCL_DEBUG_SUBSYS,
    NCCL_SOCKET_IFNAME, NODE_RANK, NVIDIA_VISIBLE_DEVICES, OMP_NUM_THREADS, PYTHONFAULTHANDLER, PYTHONUNBUFFERED,
    RANK, WORLD_SIZE]
  under torchrun: [BPFKIT_OUT, BPFKIT_RUN, BPF_INSTALL, CUDA_DEVICE_ORDER, DMLC_INTERFACE, DMLC_NUM_SERVER, DMLC_NUM_WORKER,
    DMLC_PS_ROOT_PORT, DMLC_PS_ROOT_URI, DMLC_WORKER_ID, GLOO_SOCKET_IFNAME, GROUP_RANK, GROUP_WORLD_SIZE, HOST_LIST,
    JAX_COORDINATOR_ADDRESS, JAX_COORDINATOR_BIND_ADDRESS, JAX_LOCAL_PROCESS_ID, JAX_PROCESS_COUNT, JAX_PROCESS_ID,
    LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_ADDR, MASTER_PORT, NCCL_DEBUG, NCCL_DEBUG_FILE, NCCL_DEBUG_SUBSYS, NCCL_SOCKET_IFNAME,
    NODE_RANK, NVIDIA_VISIBLE_DEVICES, OMP_NUM_THREADS, PET_LOCAL_ADDR, PET_MASTER_ADDR, PET_MASTER_PORT, PET_NNODES,
    PET_NODE_RANK, PET_NPROC_PER_NODE, PET_RDZV_BACKEND, PYTHONFAULTHANDLER, PYTHONUNBUFFERED, RANK, WORLD_SIZE]
  with a profiler: [BPFKIT_OUT, BPFKIT_RUN, BPF_INSTALL, CUDA_DEVICE_ORDER, DMLC_INTERFACE, DMLC_NUM_SERVER, DMLC_NUM_WORKER,
    DMLC_PS_ROOT_PORT, DMLC_PS_ROOT_URI, DMLC_WORKER_ID, GLOO_SOCKET_IFNAME, GROUP_RANK, GROUP_WORLD_SIZE, HOST_LIST,
    JAX_COORDINATOR_ADDRESS, JAX_COORDINATOR_BIND_ADDRESS, JAX_LOCAL_PROCESS_ID, JAX_PROCESS_COUNT, JAX_PROCESS_ID,
    LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_ADDR, MASTER_PORT, NCCL_DEBUG, NCCL_DEBUG_FILE, NCCL_DEBUG_SUBSYS, NCCL_SOCKET_IFNAME,
    NODE_RANK, NVIDIA_VISIBLE_DEVICES, OMP_NUM_THREADS, PYTHONFAULTHANDLER, PYTHONUNBUFFERED, RANK, WORLD_SIZE]
  with two ranks: [ACCELERATE_USE_CPU, BPFKIT_OUT, BPFKIT_RUN, BPF_INSTALL, CUDA_DEVICE_ORDER, DMLC_INTERFACE, DMLC_NUM_SERVER,
    DMLC_NUM_WORKER, DMLC_PS_ROOT_PORT, DMLC_PS_ROOT_URI, DMLC_WORKER_ID, GLOO_SOCKET_IFNAME, GROUP_RANK, GROUP_WORLD_SIZE,
    HOST_LIST, JAX_COORDINATOR_ADDRESS, JAX_COORDINATOR_BIND_ADDRESS, JAX_LOCAL_PROCESS_ID, JAX_PROCESS_COUNT, JAX_PROCESS_ID,
    LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_ADDR, MASTER_PORT, NCCL_DEBUG, NCCL_DEBUG_FILE, NCCL_DEBUG_SUBSYS, NCCL_SOCKET_IFNAME,
    NODE_RANK, NVIDIA_VISIBLE_DEVICES, OMP_NUM_THREADS, PYTHONFAULTHANDLER, PYTHONUNBUFFERED, RANK, WORLD_SIZE]
run.json:
  .: [code, conditions, created, format, hosts, inventory, job, result, run, versions]
  .code: [commit, digest, dirty, folder]
  .hosts[]: [address, clock_error_s, clock_offset_s, connection, energy_j, exit_code, gpus, hostname, image, interface,
    name, out, ranks, reason, runtime, state, transport, user, uses_install, versions, workdir]
  .hosts[].connection: [local, transport]
  .hosts[].versions: [cuda, jax, nccl, python, torch]
  .job: [after, backend, background, bandwidth_bps, bandwidth_by_host, bandwidth_by_pair, batch_size, before, collect,
    command, cpus, cpus_by_host, cwd, env, global_batch_size, gpu_clock_by_host, gpu_clock_mhz, gpu_power_by_host,
    gpu_power_w, gpus, gpus_by_host, image, install, jitter_ms, latency_ms, launch, limiter, loss_pct, metrics,
    mounts, name, nproc, port, profile, profile_steps, profiler, runtime, separate_groups, servers, sites, sockets_only,
    steps, until, warmup, workdir]
  .job.collect: [exclude, include]
  .result: [backend, background_samples_per_step, checks, clock_mhz, energy_j, exit_code, failure, global_batch_size,
    gpus_used, mean_step_ms, measured_steps, metrics, ranks, reasons, samples_per_s, samples_withheld, state, step_ms,
    step_ms_p10, step_ms_p90, steps, steps_to_target, target, time_to_target_s, transport, valid]
  .result.checks[]: [detail, name, state]
  .result.ranks[]: [batch_size, host, mean_step_ms, measured_steps, rank, step_ms, step_ms_p10, step_ms_p90, steps]
  .versions: [bpfkit, python]
results.csv:
  columns: [background_samples_per_step, bandwidth_bps, command, created, exit_code, global_batch_size, gpu_active_ms,
    gpu_clock_mhz, gpu_idle_ms, gpu_power_w, gpus_used, hosts, jitter_ms, latency_ms, loss_pct, mean_step_ms, name,
    reason, run, samples_per_s, sites, slurm_job, state, step_ms, steps, steps_to_target, target, time_to_target_s,
    transport, unequal, valid, warnings]
ls:
  .: [runs]
  .runs[]: [background_samples_per_step, bandwidth_bps, command, created, exit_code, global_batch_size, gpu_active_ms,
    gpu_clock_mhz, gpu_idle_ms, gpu_power_w, gpus_used, hosts, jitter_ms, latency_ms, loss_pct, mean_step_ms, name,
    reason, run, samples_per_s, sites, slurm_job, state, step_ms, steps, steps_to_target, target, time_to_target_s,
    transport, unequal, valid, warnings]
logs:
  .: [logs, run]
  .logs[]: [file, host, text]
clean:
  .: [hosts, run]
  .hosts[]: [changed, host]
Run.result:
  .: [backend, background_samples_per_step, checks, clock_mhz, energy_j, exit_code, failure, global_batch_size,
    gpus_used, mean_step_ms, measured_steps, metrics, ranks, reasons, samples_per_s, samples_withheld, state, step_ms,
    step_ms_p10, step_ms_p90, steps, steps_to_target, target, time_to_target_s, transport, valid]
  .checks[]: [detail, name, state]
  .ranks[]: [batch_size, host, mean_step_ms, measured_steps, rank, step_ms, step_ms_p10, step_ms_p90, steps]
