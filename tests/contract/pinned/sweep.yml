sweep --dry-run:
  .: [csv, name, path, runs]
  .runs[]: ['arg:lr', done, repeat]
sweep:
  .: [baseline, crossings, csv, figures, first_to_target, format, methods, name, page, path, points, predictions,
    predictions_withheld, rows, sensitivity, sweeps, until, verdict, warnings]
  .points[]: ['arg:lr', mean_step_ms, mean_step_ms_ci, runs, samples_per_s, step_ms]
  .rows[]: ['arg:lr', bandwidth_bps, clock_mhz, compute_ms, duration_s, energy_j, exit_code, exposed_comm_ms, global_batch_size,
    gpu_active_ms, gpu_clock_mhz, gpu_idle_ms, gpu_power_w, hosts, idle_ms, jitter_ms, latency_ms, loss_pct, mean_step_ms,
    measured_bps, measured_steps, ranks, reason, repeat, run, samples_per_s, sites, slurm_job, state, step_ms, step_ms_p10,
    step_ms_p90, transport, tries, unequal, valid, warnings]
  .sweeps: [s]
results.csv:
  columns: ['arg:lr', bandwidth_bps, clock_mhz, compute_ms, duration_s, energy_j, exit_code, exposed_comm_ms, global_batch_size,
    gpu_active_ms, gpu_clock_mhz, gpu_idle_ms, gpu_power_w, hosts, idle_ms, jitter_ms, latency_ms, loss_pct, mean_step_ms,
    measured_bps, measured_steps, ranks, reason, repeat, run, samples_per_s, sites, slurm_job, state, step_ms, step_ms_p10,
    step_ms_p90, transport, tries, unequal, valid, warnings]
sweep.json:
  .: [format, model, repeats, seed, transport]
  .attempts[]: [hosts, point, problem, repeat, run, seconds]
  .attempts[].point: ['arg:lr']
  .axes: ['arg:lr']
  .identity: [code, hidden, hosts, job]
  .identity.code: [job.py]
  .identity.hosts: [localhost]
  .identity.hosts.localhost: [env, gpus, interface, mounts, nproc, runtime]
  .identity.job: [after, backend, background, bandwidth_bps, bandwidth_by_host, bandwidth_by_pair, batch_size, before,
    command, cpus, cpus_by_host, env, global_batch_size, gpu_clock_by_host, gpu_clock_mhz, gpu_power_by_host, gpu_power_w,
    gpus, gpus_by_host, install, jitter_ms, latency_ms, launch, limiter, loss_pct, metrics, mounts, nproc, profile,
    profile_steps, runtime, separate_groups, servers, sites, steps, until, warmup]
report:
  .: [baseline, crossings, csv, figures, first_to_target, format, methods, name, page, path, points, predictions,
    predictions_withheld, rows, sensitivity, sweeps, until, verdict, warnings]
  .points[]: ['arg:lr', mean_step_ms, mean_step_ms_ci, runs, samples_per_s, step_ms]
  .rows[]: ['arg:lr', bandwidth_bps, clock_mhz, compute_ms, duration_s, energy_j, exit_code, exposed_comm_ms, global_batch_size,
    gpu_active_ms, gpu_clock_mhz, gpu_idle_ms, gpu_power_w, hosts, idle_ms, jitter_ms, latency_ms, loss_pct, mean_step_ms,
    measured_bps, measured_steps, ranks, reason, repeat, run, samples_per_s, sites, slurm_job, state, step_ms, step_ms_p10,
    step_ms_p90, transport, tries, unequal, valid, warnings]
  .sweeps: [s]
SweepReport:
  attributes: [crossings, csv, curves, figures, first_to_target, methods, name, page, path, points, predictions,
    predictions_withheld, rows, sensitivity, text, to_csv, to_dict, verdict, warnings, write, write_html]
SweepReport.points:
  .[]: ['arg:lr', mean_step_ms, mean_step_ms_ci, runs, samples_per_s, step_ms]
SweepReport.rows:
  .[]: ['arg:lr', bandwidth_bps, clock_mhz, compute_ms, duration_s, energy_j, exit_code, exposed_comm_ms, global_batch_size,
    gpu_active_ms, gpu_clock_mhz, gpu_idle_ms, gpu_power_w, hosts, idle_ms, jitter_ms, latency_ms, loss_pct, mean_step_ms,
    measured_bps, measured_steps, ranks, reason, repeat, run, samples_per_s, sites, slurm_job, state, step_ms, step_ms_p10,
    step_ms_p90, transport, tries, unequal, valid, warnings]
