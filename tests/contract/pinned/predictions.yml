run:
  .: [backend, background_samples_per_step, checks, clock_mhz, conditions, energy_j, exit_code, failure, global_batch_size,
    gpus_used, mean_step_ms, measured_steps, metrics, path, ranks, reasons, run, samples_per_s, samples_withheld,
    slurm_job, state, step_ms, step_ms_p10, step_ms_p90, steps, steps_to_target, target, time_to_target_s, transport,
    valid]
  .checks[]: [detail, name, state]
  .conditions[]: [asked, by_site, bytes, delayed_by, host, kind, measured, owner, read_back, resource]
  .conditions[].by_site: [east, west]
  .metrics: [loss]
  .metrics.loss: [host, last, rank]
  .ranks[]: [batch_size, host, mean_step_ms, measured_steps, rank, step_ms, step_ms_p10, step_ms_p90, steps]
run.json with sites:
  .: [code, conditions, created, format, hosts, inventory, job, result, run, versions]
  .code: [commit, digest, dirty, folder]
  .conditions[]: [asked, by_site, bytes, delayed_by, host, kind, measured, owner, read_back, resource]
  .conditions[].by_site: [east, west]
  .hosts[]: [address, clock_error_s, clock_offset_s, connection, energy_j, exit_code, gpus, hostname, image, interface,
    name, out, ranks, reason, runtime, state, transport, user, uses_install, versions, workdir]
  .hosts[].image: [digest, id, name, workdir]
  .hosts[].versions: [cuda, jax, nccl, python, torch]
  .job: [after, backend, background, bandwidth_bps, bandwidth_by_host, bandwidth_by_pair, batch_size, before, collect,
    command, cpus, cpus_by_host, cwd, env, global_batch_size, gpu_clock_by_host, gpu_clock_mhz, gpu_power_by_host,
    gpu_power_w, gpus, gpus_by_host, image, install, jitter_ms, latency_ms, launch, limiter, loss_pct, metrics,
    mounts, name, nproc, port, profile, profile_steps, profiler, runtime, separate_groups, servers, sites, sockets_only,
    steps, until, warmup, workdir]
  .job.collect: [exclude, include]
  .job.sites: [east, west]
  .result: [backend, background_samples_per_step, checks, clock_mhz, energy_j, exit_code, failure, global_batch_size,
    gpus_used, mean_step_ms, measured_steps, metrics, ranks, reasons, samples_per_s, samples_withheld, state, step_ms,
    step_ms_p10, step_ms_p90, steps, steps_to_target, target, time_to_target_s, transport, valid]
  .result.checks[]: [detail, name, state]
  .result.metrics: [loss]
  .result.metrics.loss: [host, last, rank]
  .result.ranks[]: [batch_size, host, mean_step_ms, measured_steps, rank, step_ms, step_ms_p10, step_ms_p90, steps]
  .versions: [bpfkit, python]
predict:
  .: [caveats, format, knee_bps, measured_step_ms, path, points, recorded, recorded_step_ms, replay_error_pct, replay_step_ms,
    run]
  .points[]: [bandwidth_bps, gpu_clock_mhz, high_ms, hosts, latency_ms, low_ms, predicted, step_ms]
  .recorded: [bandwidth_bps, gpu_clock_mhz, hosts, latency_ms]
