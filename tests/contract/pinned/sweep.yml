sweep --dry-run:
  .: [csv, name, path, runs]
  .runs[]: ['arg:lr', done, 'env:MODE', repeat]
sweep:
  .: [csv, figures, format, methods, name, page, path, points, rows, sensitivity]
  .points[]: ['arg:lr', 'env:MODE', runs, samples_per_s, samples_per_s_ci, scaling_efficiency, step_ms, step_ms_ci,
    valid_runs]
  .rows[]: ['arg:lr', bandwidth_bps, clock_mhz, compute_ms, duration_s, energy_j, 'env:MODE', exit_code, exposed_comm_ms,
    global_batch_size, gpu_active_ms, gpu_clock_mhz, gpu_idle_ms, gpu_power_w, hosts, idle_ms, measured_bps, measured_steps,
    ranks, reason, repeat, run, samples_per_s, state, step_ms, step_ms_p10, step_ms_p90, transport, tries, valid]
results.csv:
  columns: ['arg:lr', bandwidth_bps, clock_mhz, compute_ms, duration_s, energy_j, 'env:MODE', exit_code, exposed_comm_ms,
    global_batch_size, gpu_active_ms, gpu_clock_mhz, gpu_idle_ms, gpu_power_w, hosts, idle_ms, measured_bps, measured_steps,
    ranks, reason, repeat, run, samples_per_s, state, step_ms, step_ms_p10, step_ms_p90, transport, tries, valid]
sweep.json:
  .: [attempts, axes, format, identity, model, repeats, seed, transport]
  .attempts[]: [hosts, interrupted, on_hosts, outcome, point, problem, repeat, run, seconds, superseded]
  .attempts[].point: ['arg:lr', 'env:MODE']
  .axes: ['arg:lr', 'env:MODE']
  .identity: [axes, code, hidden, hosts, images, job, salt]
  .identity.code: [job.py]
  .identity.hosts: [localhost]
  .identity.hosts.localhost: [env, gpus, interface, mounts, nproc, runtime]
  .identity.job: [after, backend, background, bandwidth_bps, bandwidth_by_host, batch_size, before, command, cpus,
    env, gpu_clock_mhz, gpu_power_w, gpus, gpus_by_host, install, launch, limiter, memory_bytes, mounts, nproc,
    profile, profile_steps, runtime, servers, shm_bytes, steps, warmup]
report:
  .: [csv, figures, format, methods, name, page, path, points, rows, sensitivity]
  .points[]: ['arg:lr', 'env:MODE', runs, samples_per_s, samples_per_s_ci, scaling_efficiency, step_ms, step_ms_ci,
    valid_runs]
  .rows[]: ['arg:lr', bandwidth_bps, clock_mhz, compute_ms, duration_s, energy_j, 'env:MODE', exit_code, exposed_comm_ms,
    global_batch_size, gpu_active_ms, gpu_clock_mhz, gpu_idle_ms, gpu_power_w, hosts, idle_ms, measured_bps, measured_steps,
    ranks, reason, repeat, run, samples_per_s, state, step_ms, step_ms_p10, step_ms_p90, transport, tries, valid]
SweepReport:
  attributes: [csv, figures, methods, name, page, path, points, rows, sensitivity, text, to_csv, to_dict, write,
    write_html]
SweepReport.points:
  .[]: ['arg:lr', 'env:MODE', runs, samples_per_s, samples_per_s_ci, scaling_efficiency, step_ms, step_ms_ci, valid_runs]
SweepReport.rows:
  .[]: ['arg:lr', bandwidth_bps, clock_mhz, compute_ms, duration_s, energy_j, 'env:MODE', exit_code, exposed_comm_ms,
    global_batch_size, gpu_active_ms, gpu_clock_mhz, gpu_idle_ms, gpu_power_w, hosts, idle_ms, measured_bps, measured_steps,
    ranks, reason, repeat, run, samples_per_s, state, step_ms, step_ms_p10, step_ms_p90, transport, tries, valid]
