queue serve --dry-run:
  .: [hosts]
  .hosts[]: [cores, gpus, host, memory_gb, problem, runtime, state]
queue submit --dry-run:
  .: [command, detail, ended, exit_code, gpus, hosts, id, jobs, name, preemptible, preemptions, priority, reasons,
    runs, state, step, steps, user, valid]
  .jobs[]: [command, detail, ended, exit_code, gpus, hosts, id, name, preemptible, preemptions, priority, reasons,
    runs, state, step, steps, user, valid]
queue submit:
  .: [command, detail, ended, exit_code, gpus, hosts, id, jobs, name, preemptible, preemptions, priority, reasons,
    runs, state, step, steps, user, valid]
  .jobs[]: [command, detail, ended, exit_code, gpus, hosts, id, name, preemptible, preemptions, priority, reasons,
    runs, state, step, steps, user, valid]
queue wait:
  .: [jobs]
  .jobs[]: [command, detail, ended, exit_code, gpus, hosts, id, name, preemptible, preemptions, priority, reasons,
    runs, state, step, steps, user, valid]
  .jobs[].hosts[]: [cores, gpus, host, memory_gb]
  .jobs[].runs[]: [hosts, path, run]
the job's variables:
  in the queue: [BPFKIT_CHECKPOINT, BPFKIT_OUT, BPFKIT_RUN, BPF_INSTALL, CUDA_DEVICE_ORDER, CUDA_VISIBLE_DEVICES,
    DMLC_INTERFACE, DMLC_NUM_SERVER, DMLC_NUM_WORKER, DMLC_PS_ROOT_PORT, DMLC_PS_ROOT_URI, DMLC_WORKER_ID, GLOO_SOCKET_IFNAME,
    GROUP_RANK, GROUP_WORLD_SIZE, HOST_LIST, JAX_COORDINATOR_ADDRESS, JAX_COORDINATOR_BIND_ADDRESS, JAX_LOCAL_DEVICE_IDS,
    JAX_LOCAL_PROCESS_ID, JAX_PROCESS_COUNT, JAX_PROCESS_ID, LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_ADDR, MASTER_PORT,
    NCCL_DEBUG, NCCL_DEBUG_FILE, NCCL_DEBUG_SUBSYS, NCCL_SOCKET_IFNAME, NODE_RANK, NVIDIA_VISIBLE_DEVICES, OMP_NUM_THREADS,
    PYTHONFAULTHANDLER, PYTHONUNBUFFERED, RANK, WORLD_SIZE]
queue ls:
  .: [hosts, jobs]
  .hosts[]: [cores, gpus, host, jobs, memory_gb, problem, runtime, state]
  .jobs[]: [command, detail, ended, exit_code, gpus, hosts, id, name, preemptible, preemptions, priority, reasons,
    runs, state, step, steps, user, valid]
  .jobs[].hosts[]: [cores, gpus, host, memory_gb]
  .jobs[].runs[]: [hosts, path, run]
queue ls JOB:
  .: [hosts, jobs]
  .hosts[]: [cores, gpus, host, jobs, memory_gb, problem, runtime, state]
  .jobs[]: [command, detail, ended, exit_code, gpus, hosts, id, name, preemptible, preemptions, priority, reasons,
    runs, state, step, steps, user, valid]
  .jobs[].hosts[]: [cores, gpus, host, memory_gb]
  .jobs[].runs[]: [hosts, path, run]
queue logs:
  .: [logs]
  .logs[]: [file, host, run, text]
queue drain --dry-run:
  .: [hosts]
  .hosts[]: [cores, gpus, host, jobs, memory_gb, problem, runtime, state]
queue drain:
  .: [hosts]
  .hosts[]: [cores, gpus, host, jobs, memory_gb, problem, runtime, state]
queue join --dry-run:
  .: [hosts]
  .hosts[]: [cores, gpus, host, jobs, memory_gb, problem, runtime, state]
queue join:
  .: [hosts]
  .hosts[]: [cores, gpus, host, jobs, memory_gb, problem, runtime, state]
queue cancel --dry-run:
  .: [jobs]
  .jobs[]: [command, detail, ended, exit_code, gpus, hosts, id, name, preemptible, preemptions, priority, reasons,
    runs, state, step, steps, user, valid]
  .jobs[].hosts[]: [cores, gpus, host, memory_gb]
  .jobs[].runs[]: [hosts, path, run]
queue cancel:
  .: [jobs]
  .jobs[]: [command, detail, ended, exit_code, gpus, hosts, id, name, preemptible, preemptions, priority, reasons,
    runs, state, step, steps, user, valid]
  .jobs[].hosts[]: [cores, gpus, host, memory_gb]
  .jobs[].runs[]: [hosts, path, run]
queue history:
  .: [jobs, path]
  .jobs[]: [arrival_s, cores_per_gpu, duration_s, gpus, iter_time_s, iterations, job_id, mem_gb_per_gpu, model,
    name, preemptible, user]
queue history FILE:
  columns: [arrival_s, duration_s, gpus, iter_time_s, iterations, job_id, model, preemptible, user]
