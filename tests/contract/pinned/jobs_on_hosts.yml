start --dry-run:
  .: [hosts, run]
  .hosts[]: [address, changed, conditions, gpus, host, interface, name, nproc, ranks]
  .hosts[].conditions[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
  .hosts[].in_force[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
start:
  .: [path, run, slurm_job]
status:
  .: [conditions, hang, hosts, run, slurm_job, slurm_reason, slurm_state]
  .conditions[]: [confirmed, drift, ends, host, interface, kind, owner, read_back, resource, run, value, verified]
  .hosts[]: [conditions, ended, error, exit_code, failure, host, manual, preemptible, progress, reason, run, state,
    step]
  .hosts[].conditions[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
logs:
  .: [logs, run]
  .logs[]: [file, host, text]
stop --dry-run:
  .: [hosts, run]
  .hosts[]: [changed, ended, exit_code, failure, host, manual, preemptible, progress, reason, state, step]
stop:
  .: [hosts, run]
  .hosts[]: [changed, ended, exit_code, failure, host, manual, preemptible, progress, reason, state, step]
wait:
  .: [backend, background_samples_per_step, checks, clock_mhz, conditions, energy_j, exit_code, failure, global_batch_size,
    gpus_used, mean_step_ms, measured_steps, metrics, path, ranks, reasons, run, samples_per_s, samples_withheld,
    slurm_job, state, step_ms, step_ms_p10, step_ms_p90, steps, steps_to_target, target, time_to_target_s, transport,
    valid]
  .checks[]: [detail, name, state]
  .conditions[]: [asked, bytes, host, kind, measured, owner, read_back, resource]
collect --dry-run:
  .: [archive, hosts, path, run]
  .hosts[]: [bytes, files, host]
collect:
  .: [archive, hosts, path, run]
  .hosts[]: [bytes, files, host]
clean --dry-run:
  .: [hosts, run]
  .hosts[]: [changed, host]
clean:
  .: [hosts, run]
  .hosts[]: [changed, host]
run:
  .: [backend, background_samples_per_step, checks, clock_mhz, conditions, energy_j, exit_code, failure, global_batch_size,
    gpus_used, mean_step_ms, measured_steps, metrics, path, ranks, reasons, run, samples_per_s, samples_withheld,
    slurm_job, state, step_ms, step_ms_p10, step_ms_p90, steps, steps_to_target, target, time_to_target_s, transport,
    valid]
  .checks[]: [detail, name, state]
  .conditions[]: [asked, bytes, gpu, host, kind, measured, owner, read_back, resource, verified]
  .ranks[]: [batch_size, host, mean_step_ms, measured_steps, rank, step_ms, step_ms_p10, step_ms_p90, steps]
the job's variables:
  in a container: [ACCELERATE_USE_CPU, BPFKIT_OUT, BPFKIT_RUN, BPF_INSTALL, CUDA_DEVICE_ORDER, DMLC_INTERFACE, DMLC_NUM_SERVER,
    DMLC_NUM_WORKER, DMLC_PS_ROOT_PORT, DMLC_PS_ROOT_URI, DMLC_WORKER_ID, GLOO_SOCKET_IFNAME, GROUP_RANK, GROUP_WORLD_SIZE,
    HOST_LIST, JAX_COORDINATOR_ADDRESS, JAX_COORDINATOR_BIND_ADDRESS, JAX_LOCAL_PROCESS_ID, JAX_PROCESS_COUNT, JAX_PROCESS_ID,
    LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_ADDR, MASTER_PORT, NCCL_DEBUG, NCCL_DEBUG_FILE, NCCL_DEBUG_SUBSYS, NCCL_SOCKET_IFNAME,
    NODE_RANK, NVIDIA_VISIBLE_DEVICES, OMP_NUM_THREADS, PYTHONFAULTHANDLER, PYTHONUNBUFFERED, RANK, WORLD_SIZE]
  on GPUs, under a limit: [BPFKIT_OUT, BPFKIT_RUN, BPF_INSTALL, CUDA_DEVICE_ORDER, CUDA_VISIBLE_DEVICES, DMLC_INTERFACE,
    DMLC_NUM_SERVER, DMLC_NUM_WORKER, DMLC_PS_ROOT_PORT, DMLC_PS_ROOT_URI, DMLC_WORKER_ID, GLOO_SOCKET_IFNAME, GROUP_RANK,
    GROUP_WORLD_SIZE, HOST_LIST, JAX_COORDINATOR_ADDRESS, JAX_COORDINATOR_BIND_ADDRESS, JAX_LOCAL_DEVICE_IDS, JAX_LOCAL_PROCESS_ID,
    JAX_PROCESS_COUNT, JAX_PROCESS_ID, LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_ADDR, MASTER_PORT, NCCL_DEBUG, NCCL_DEBUG_FILE,
    NCCL_DEBUG_SUBSYS, NCCL_IB_DISABLE, NCCL_NET, NCCL_NSOCKS_PERTHREAD, NCCL_SOCKET_IFNAME, NCCL_SOCKET_NTHREADS,
    NODE_RANK, NVIDIA_VISIBLE_DEVICES, OMP_NUM_THREADS, PYTHONFAULTHANDLER, PYTHONUNBUFFERED, RANK, WORLD_SIZE]
run.json:
  .: [code, conditions, created, format, hosts, inventory, job, result, run, versions]
  .code: [commit, digest, dirty, folder]
  .conditions[]: [asked, bytes, gpu, host, kind, measured, owner, read_back, resource, verified]
  .hosts[]: [address, clock_error_s, clock_offset_s, connection, energy_j, exit_code, gpus, hostname, image, interface,
    name, out, ranks, reason, runtime, state, transport, user, uses_install, versions, workdir]
  .hosts[].gpus[]: [driver, index, name, top_clock_mhz, uuid]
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
sweep:
  .: [baseline, crossings, csv, figures, first_to_target, format, methods, name, page, path, points, predictions,
    predictions_withheld, rows, sensitivity, sweeps, until, verdict, warnings]
  .points[]: [cpus_per_gpu, gpus_per_host, hosts, mean_step_ms, mean_step_ms_ci, memory_per_gpu_bytes, runs, samples_per_s,
    step_ms]
  .rows[]: [bandwidth_bps, clock_mhz, compute_ms, cpus_per_gpu, duration_s, energy_j, exit_code, exposed_comm_ms,
    global_batch_size, gpu_active_ms, gpu_clock_mhz, gpu_idle_ms, gpu_power_w, gpus_per_host, hosts, idle_ms, jitter_ms,
    latency_ms, loss_pct, mean_step_ms, measured_bps, measured_steps, memory_per_gpu_bytes, ranks, reason, repeat,
    run, samples_per_s, sites, slurm_job, state, step_ms, step_ms_p10, step_ms_p90, transport, tries, unequal, valid,
    warnings]
  .sweeps: [s]
a sweep's results.csv:
  columns: [bandwidth_bps, clock_mhz, compute_ms, cpus_per_gpu, duration_s, energy_j, exit_code, exposed_comm_ms,
    global_batch_size, gpu_active_ms, gpu_clock_mhz, gpu_idle_ms, gpu_power_w, gpus_per_host, hosts, idle_ms, jitter_ms,
    latency_ms, loss_pct, mean_step_ms, measured_bps, measured_steps, memory_per_gpu_bytes, ranks, reason, repeat,
    run, samples_per_s, sites, slurm_job, state, step_ms, step_ms_p10, step_ms_p90, transport, tries, unequal, valid,
    warnings]
sensitivity.csv:
  columns: [cores_per_gpu, mem_gb_per_gpu, model, speed]
