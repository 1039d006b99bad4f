sweep:
  .: [baseline, crossings, csv, figures, first_to_target, format, methods, name, page, path, points, predictions,
    predictions_withheld, rows, sensitivity, sweeps, until, verdict, warnings]
  .baseline: ['arg:method']
  .first_to_target[]: [leader, rivals, setting, standing, time_to_target_s]
  .points[]: ['arg:method', diverged_runs, mean_step_ms, mean_step_ms_ci, 'metric:loss', not_reached_runs, reached_runs,
    runs, samples_per_s, step_ms, step_time_ratio, target, throughput_ratio, time_to_target_ratio, time_to_target_s]
  .rows[]: ['arg:method', bandwidth_bps, clock_mhz, compute_ms, duration_s, energy_j, exit_code, exposed_comm_ms,
    global_batch_size, gpu_active_ms, gpu_clock_mhz, gpu_idle_ms, gpu_power_w, hosts, idle_ms, jitter_ms, latency_ms,
    loss_pct, mean_step_ms, measured_bps, measured_steps, 'metric:loss', ranks, reason, repeat, run, samples_per_s,
    sites, slurm_job, state, step_ms, step_ms_p10, step_ms_p90, steps_to_target, target, time_to_target_s, transport,
    tries, unequal, valid, warnings]
  .sweeps: [s]
  .until: [metric]
results.csv:
  columns: ['arg:method', bandwidth_bps, clock_mhz, compute_ms, duration_s, energy_j, exit_code, exposed_comm_ms,
    global_batch_size, gpu_active_ms, gpu_clock_mhz, gpu_idle_ms, gpu_power_w, hosts, idle_ms, jitter_ms, latency_ms,
    loss_pct, mean_step_ms, measured_bps, measured_steps, 'metric:loss', ranks, reason, repeat, run, samples_per_s,
    sites, slurm_job, state, step_ms, step_ms_p10, step_ms_p90, steps_to_target, target, time_to_target_s, transport,
    tries, unequal, valid, warnings]
run.json:
  .: [code, conditions, created, format, hosts, inventory, job, result, run, sweep, versions]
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
  .job.until: [metric]
  .result: [backend, background_samples_per_step, checks, clock_mhz, energy_j, exit_code, failure, global_batch_size,
    gpus_used, mean_step_ms, measured_steps, metrics, ranks, reasons, samples_per_s, samples_withheld, state, step_ms,
    step_ms_p10, step_ms_p90, steps, steps_to_target, target, time_to_target_s, transport, valid]
  .result.checks[]: [detail, name, state]
  .result.metrics: [loss]
  .result.metrics.loss: [host, last, rank]
  .result.ranks[]: [batch_size, host, mean_step_ms, measured_steps, rank, step_ms, step_ms_p10, step_ms_p90, steps]
  .sweep: [conditions, cores_per_gpu, duration_s, measured_bps, memory_per_gpu_bytes, name, point, repeat]
  .sweep.conditions: [localhost]
  .sweep.point: ['arg:method']
  .versions: [bpfkit, python]
SweepReport.points:
  .[]: ['arg:method', diverged_runs, mean_step_ms, mean_step_ms_ci, 'metric:loss', not_reached_runs, reached_runs,
    runs, samples_per_s, step_ms, step_time_ratio, target, throughput_ratio, time_to_target_ratio, time_to_target_s]
SweepReport.curves():
  .[]: ['arg:method', metric, repeat, run, step, time_s, valid, value]
