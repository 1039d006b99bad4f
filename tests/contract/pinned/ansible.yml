playbooks:
  action_plugins: [bpfkit_op]
  files: [collect.yml, command_line.yml, gpu.yml, ip.yml, mlnx.yml, reset.yml, run.yml, start.yml, status.yml, stop.yml,
    tc.yml]
role conditions:
  main: [conditions_force]
role gpu_clock:
  main: [gpu_clock_force, gpu_clock_gpus, gpu_clock_hours, gpu_clock_mhz, gpu_clock_power_w, gpu_clock_state]
  values of gpu_clock_state: [absent, present, shown]
role ip_limit:
  main: [ip_limit_connections, ip_limit_force, ip_limit_hours, ip_limit_rate, ip_limit_sites, ip_limit_state]
  values of ip_limit_state: [absent, present, shown]
role job:
  main: [job_after, job_backend, job_bandwidth, job_batch_size, job_before, job_between, job_command, job_conditions,
    job_cpus, job_cwd, job_env, job_force, job_global_batch_size, job_gpu_clock_mhz, job_gpu_power_w, job_gpus,
    job_image, job_install, job_jitter, job_latency, job_launch, job_limiter, job_loss, job_memory_gib, job_metrics,
    job_mounts, job_nproc, job_port, job_profile, job_profile_steps, job_run, job_runs_dir, job_runtime, job_separate_groups,
    job_shm_gib, job_sites, job_steps, job_timeout, job_until, job_warmup]
  values of job_limiter: [ip, mlnx, tc]
role mlnx_limit:
  main: [mlnx_limit_class, mlnx_limit_force, mlnx_limit_hours, mlnx_limit_rate, mlnx_limit_state]
  values of mlnx_limit_state: [absent, present, shown]
role tc_limit:
  main: [tc_limit_all_traffic, tc_limit_between, tc_limit_force, tc_limit_hours, tc_limit_jitter, tc_limit_latency,
    tc_limit_loss, tc_limit_rate, tc_limit_sites, tc_limit_state]
  values of tc_limit_state: [absent, present, shown]
role traces:
  main: [traces_exclude, traces_include, traces_run, traces_runs_dir]
