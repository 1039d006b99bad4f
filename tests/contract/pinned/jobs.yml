run --dry-run:
  .: [hosts, run]
  .hosts[]: [address, changed, commands, gpus, host, interface, name, nproc, ranks]
run:
  .: [backend, background_samples_per_step, clock_mhz, conditions, energy_j, exit_code, failure, global_batch_size,
    gpus_used, measured_steps, path, ranks, reasons, run, samples_per_s, slowest_rank, state, step_ms, step_ms_p10,
    step_ms_p90, steps, transport, valid]
  .ranks[]: [batch_size, host, measured_steps, rank, step_ms, step_ms_p10, step_ms_p90, steps]
the job's variables:
  under BytePS: [BPFKIT_OUT, BPFKIT_RUN, BPF_INSTALL, BYTEPS_LOCAL_RANK, BYTEPS_LOCAL_SIZE, CUDA_DEVICE_ORDER, DMLC_INTERFACE,
    DMLC_NUM_SERVER, DMLC_NUM_WORKER, DMLC_PS_ROOT_PORT, DMLC_PS_ROOT_URI, DMLC_ROLE, DMLC_WORKER_ID, GLOO_SOCKET_IFNAME,
    GROUP_RANK, GROUP_WORLD_SIZE, HOST_LIST, JAX_COORDINATOR_ADDRESS, JAX_COORDINATOR_BIND_ADDRESS, JAX_LOCAL_PROCESS_ID,
    JAX_PROCESS_COUNT, JAX_PROCESS_ID, LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_ADDR, MASTER_PORT, NCCL_DEBUG, NCCL_DEBUG_FILE,
    NCCL_DEBUG_SUBSYS, NCCL_SOCKET_IFNAME, NODE_RANK, NVIDIA_VISIBLE_DEVICES, OMP_NUM_THREADS, PYTHONFAULTHANDLER,
    PYTHONUNBUFFERED, RANK, WORLD_SIZE]
  under torchrun: [BPFKIT_OUT, BPFKIT_RUN, BPF_INSTALL, CUDA_DEVICE_ORDER, DMLC_INTERFACE, DMLC_NUM_SERVER, DMLC_NUM_WORKER,
    DMLC_PS_ROOT_PORT, DMLC_PS_ROOT_URI, DMLC_ROLE, DMLC_WORKER_ID, GLOO_SOCKET_IFNAME, GROUP_RANK, GROUP_WORLD_SIZE,
    HOST_LIST, JAX_COORDINATOR_ADDRESS, JAX_COORDINATOR_BIND_ADDRESS, JAX_LOCAL_PROCESS_ID, JAX_PROCESS_COUNT, JAX_PROCESS_ID,
    LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_ADDR, MASTER_PORT, NCCL_DEBUG, NCCL_DEBUG_FILE, NCCL_DEBUG_SUBSYS, NCCL_SOCKET_IFNAME,
    NODE_RANK, NVIDIA_VISIBLE_DEVICES, OMP_NUM_THREADS, PET_LOCAL_ADDR, PET_MASTER_ADDR, PET_MASTER_PORT, PET_NNODES,
    PET_NODE_RANK, PET_NPROC_PER_NODE, PET_RDZV_BACKEND, PYTHONFAULTHANDLER, PYTHONUNBUFFERED, RANK, WORLD_SIZE]
  with a profiler: [BPFKIT_OUT, BPFKIT_RUN, BPF_INSTALL, CUDA_DEVICE_ORDER, DMLC_INTERFACE, DMLC_NUM_SERVER, DMLC_NUM_WORKER,
    DMLC_PS_ROOT_PORT, DMLC_PS_ROOT_URI, DMLC_ROLE, DMLC_WORKER_ID, FROM_THE_PROFILER, FROM_THE_WRAPPER, GLOO_SOCKET_IFNAME,
    GROUP_RANK, GROUP_WORLD_SIZE, HOST_LIST, JAX_COORDINATOR_ADDRESS, JAX_COORDINATOR_BIND_ADDRESS, JAX_LOCAL_PROCESS_ID,
    JAX_PROCESS_COUNT, JAX_PROCESS_ID, LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_ADDR, MASTER_PORT, NCCL_DEBUG, NCCL_DEBUG_FILE,
    NCCL_DEBUG_SUBSYS, NCCL_SOCKET_IFNAME, NODE_RANK, NVIDIA_VISIBLE_DEVICES, OMP_NUM_THREADS, PYTHONFAULTHANDLER,
    PYTHONUNBUFFERED, RANK, WORLD_SIZE]
  with two ranks: [ACCELERATE_USE_CPU, BPFKIT_OUT, BPFKIT_RUN, BPF_INSTALL, CUDA_DEVICE_ORDER, DMLC_INTERFACE, DMLC_NUM_SERVER,
    DMLC_NUM_WORKER, DMLC_PS_ROOT_PORT, DMLC_PS_ROOT_URI, DMLC_ROLE, DMLC_WORKER_ID, GLOO_SOCKET_IFNAME, GROUP_RANK,
    GROUP_WORLD_SIZE, HOST_LIST, JAX_COORDINATOR_ADDRESS, JAX_COORDINATOR_BIND_ADDRESS, JAX_LOCAL_PROCESS_ID, JAX_PROCESS_COUNT,
    JAX_PROCESS_ID, LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_ADDR, MASTER_PORT, NCCL_DEBUG, NCCL_DEBUG_FILE, NCCL_DEBUG_SUBSYS,
    NCCL_SOCKET_IFNAME, NODE_RANK, NVIDIA_VISIBLE_DEVICES, OMP_NUM_THREADS, PYTHONFAULTHANDLER, PYTHONUNBUFFERED,
    RANK, WORLD_SIZE]
run.json:
  .: [code, conditions, created, format, hosts, inventory, job, result, run, versions]
  .code: [commit, digest, dirty, folder]
  .hosts[]: [address, clock_error_s, clock_offset_s, connection, container, energy_j, exit_code, gpus, hostname,
    image, interface, name, out, ranks, rdma_bytes, reason, runtime, state, transport, user, versions, workdir]
  .hosts[].connection: [local]
  .hosts[].versions: [cuda, jax, nccl, python, torch]
  .job: [after, backend, background, bandwidth_bps, bandwidth_by_host, batch_size, before, collect, command, cpus,
    env, gpu_clock_mhz, gpu_power_w, gpus, gpus_by_host, image, install, launch, limiter, memory_bytes, mounts,
    name, nproc, port, profile, profile_steps, runtime, servers, shm_bytes, steps, warmup, workdir]
  .job.collect: [exclude, include]
  .result: [backend, background_samples_per_step, clock_mhz, energy_j, exit_code, failure, global_batch_size, gpus_used,
    measured_steps, ranks, reasons, samples_per_s, slowest_rank, state, step_ms, step_ms_p10, step_ms_p90, steps,
    transport, valid]
  .result.ranks[]: [batch_size, host, measured_steps, rank, step_ms, step_ms_p10, step_ms_p90, steps]
  .versions: [bpfkit, python]
results.csv:
  columns: [background_samples_per_step, bandwidth_bps, command, created, exit_code, global_batch_size, gpu_active_ms,
    gpu_clock_mhz, gpu_idle_ms, gpus_used, hosts, name, reason, run, samples_per_s, state, step_ms, steps, transport,
    valid]
ls:
  .: [runs]
  .runs[]: [background_samples_per_step, bandwidth_bps, command, created, exit_code, global_batch_size, gpu_active_ms,
    gpu_clock_mhz, gpu_idle_ms, gpus_used, hosts, name, reason, run, samples_per_s, state, step_ms, steps, transport,
    valid]
logs:
  .: [logs, run]
  .logs[]: [file, host, text]
clean:
  .: [hosts, run]
  .hosts[]: [changed, commands, host]
Run.result:
  .: [backend, background_samples_per_step, clock_mhz, energy_j, exit_code, failure, global_batch_size, gpus_used,
    measured_steps, ranks, reasons, samples_per_s, slowest_rank, state, step_ms, step_ms_p10, step_ms_p90, steps,
    transport, valid]
  .ranks[]: [batch_size, host, measured_steps, rank, step_ms, step_ms_p10, step_ms_p90, steps]
