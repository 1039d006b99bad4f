start --dry-run:
  .: [hosts, run]
  .hosts[]: [address, changed, commands, conditions, gpus, host, in_force, interface, name, nproc, ranks]
  .hosts[].conditions[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
  .hosts[].in_force[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
start:
  .: [path, run]
status:
  .: [conditions, hosts, run]
  .conditions[]: [confirmed, drift, ends, host, interface, kind, owner, read_back, resource, run, value, verified]
  .hosts[]: [conditions, ended, exit_code, failure, host, manual, preemptible, reason, rebooted, run, started, state,
    step]
  .hosts[].conditions[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
logs:
  .: [logs, run]
  .logs[]: [file, host, text]
stop --dry-run:
  .: [hosts, run]
  .hosts[]: [changed, commands, ended, exit_code, failure, host, manual, preemptible, reason, rebooted, started,
    state, step]
stop:
  .: [hosts, run]
  .hosts[]: [changed, ended, exit_code, failure, host, manual, preemptible, reason, rebooted, started, state, step]
wait:
  .: [backend, background_samples_per_step, clock_mhz, conditions, energy_j, exit_code, failure, global_batch_size,
    gpus_used, measured_steps, path, ranks, reasons, run, samples_per_s, slowest_rank, state, step_ms, step_ms_p10,
    step_ms_p90, steps, transport, valid]
  .conditions[]: [asked, bytes, host, kind, measured, owner, read_back, resource]
collect --dry-run:
  .: [archive, hosts, path, run]
  .hosts[]: [bytes, files, host]
collect:
  .: [archive, hosts, path, run]
  .hosts[]: [bytes, files, host]
clean --dry-run:
  .: [hosts, run]
  .hosts[]: [changed, commands, host]
clean:
  .: [hosts, run]
  .hosts[]: [changed, commands, host]
run:
  .: [backend, background_samples_per_step, clock_mhz, conditions, energy_j, exit_code, failure, global_batch_size,
    gpus_used, measured_steps, path, ranks, reasons, run, samples_per_s, slowest_rank, state, step_ms, step_ms_p10,
    step_ms_p90, steps, transport, valid]
  .conditions[]: [asked, bytes, gpu, host, kind, measured, owner, read_back, resource, verified]
  .ranks[]: [batch_size, host, measured_steps, rank, step_ms, step_ms_p10, step_ms_p90, steps]
the job's variables:
  in a container: [ACCELERATE_USE_CPU, BPFKIT_OUT, BPFKIT_RUN, BPF_INSTALL, CUDA_DEVICE_ORDER, DMLC_INTERFACE, DMLC_NUM_SERVER,
    DMLC_NUM_WORKER, DMLC_PS_ROOT_PORT, DMLC_PS_ROOT_URI, DMLC_ROLE, DMLC_WORKER_ID, GLOO_SOCKET_IFNAME, GROUP_RANK,
    GROUP_WORLD_SIZE, HOST_LIST, JAX_COORDINATOR_ADDRESS, JAX_COORDINATOR_BIND_ADDRESS, JAX_LOCAL_PROCESS_ID, JAX_PROCESS_COUNT,
    JAX_PROCESS_ID, LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_ADDR, MASTER_PORT, NCCL_DEBUG, NCCL_DEBUG_FILE, NCCL_DEBUG_SUBSYS,
    NCCL_SOCKET_IFNAME, NODE_RANK, NVIDIA_VISIBLE_DEVICES, OMP_NUM_THREADS, PYTHONFAULTHANDLER, PYTHONUNBUFFERED,
    RANK, WORLD_SIZE]
  on GPUs, under a limit: [BPFKIT_OUT, BPFKIT_RUN, BPF_INSTALL, CUDA_DEVICE_ORDER, CUDA_VISIBLE_DEVICES, DMLC_INTERFACE,
    DMLC_NUM_SERVER, DMLC_NUM_WORKER, DMLC_PS_ROOT_PORT, DMLC_PS_ROOT_URI, DMLC_ROLE, DMLC_WORKER_ID, GLOO_SOCKET_IFNAME,
    GROUP_RANK, GROUP_WORLD_SIZE, HOST_LIST, JAX_COORDINATOR_ADDRESS, JAX_COORDINATOR_BIND_ADDRESS, JAX_LOCAL_DEVICE_IDS,
    JAX_LOCAL_PROCESS_ID, JAX_PROCESS_COUNT, JAX_PROCESS_ID, LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_ADDR, MASTER_PORT,
    NCCL_DEBUG, NCCL_DEBUG_FILE, NCCL_DEBUG_SUBSYS, NCCL_IB_DISABLE, NCCL_NET, NCCL_SOCKET_IFNAME, NODE_RANK, NVIDIA_VISIBLE_DEVICES,
    OMP_NUM_THREADS, PYTHONFAULTHANDLER, PYTHONUNBUFFERED, RANK, WORLD_SIZE]
run.json:
  .: [code, conditions, created, format, hosts, inventory, job, result, run, versions]
  .code: [commit, digest, dirty, folder]
  .conditions[]: [asked, bytes, gpu, host, kind, measured, owner, read_back, resource, verified]
  .hosts[]: [address, clock_error_s, clock_offset_s, connection, container, energy_j, exit_code, gpus, hostname,
    image, interface, name, out, ranks, rdma_bytes, reason, runtime, state, transport, user, versions, workdir]
  .hosts[].connection: [ssh_args]
  .hosts[].gpus[]: [bus_id, driver, index, name, uuid]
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
sweep:
  .: [csv, figures, format, methods, name, page, path, points, rows, sensitivity]
  .points[]: [cpus_per_gpu, gpus_per_host, hosts, memory_per_gpu_bytes, runs, samples_per_s, samples_per_s_ci, scaling_efficiency,
    step_ms, step_ms_ci, valid_runs]
  .rows[]: [bandwidth_bps, clock_mhz, compute_ms, cpus_per_gpu, duration_s, energy_j, exit_code, exposed_comm_ms,
    global_batch_size, gpu_active_ms, gpu_clock_mhz, gpu_idle_ms, gpu_power_w, gpus_per_host, hosts, idle_ms, measured_bps,
    measured_steps, memory_per_gpu_bytes, ranks, reason, repeat, run, samples_per_s, state, step_ms, step_ms_p10,
    step_ms_p90, transport, tries, valid]
a sweep's results.csv:
  columns: [bandwidth_bps, clock_mhz, compute_ms, cpus_per_gpu, duration_s, energy_j, exit_code, exposed_comm_ms,
    global_batch_size, gpu_active_ms, gpu_clock_mhz, gpu_idle_ms, gpu_power_w, gpus_per_host, hosts, idle_ms, measured_bps,
    measured_steps, memory_per_gpu_bytes, ranks, reason, repeat, run, samples_per_s, state, step_ms, step_ms_p10,
    step_ms_p90, transport, tries, valid]
sensitivity.csv:
  columns: [cores_per_gpu, mem_gb_per_gpu, model, speed]
