run of a job that fails:
  .: [backend, background_samples_per_step, checks, clock_mhz, conditions, energy_j, exit_code, failure, global_batch_size,
    gpus_used, mean_step_ms, measured_steps, metrics, path, ranks, reasons, run, samples_per_s, samples_withheld,
    slurm_job, state, step_ms, step_ms_p10, step_ms_p90, steps, steps_to_target, target, time_to_target_s, transport,
    valid]
  .checks[]: [detail, name, state]
  .failure: [exit_code, host, log, rank, tail, time]
wait for a job that failed:
  .: [backend, background_samples_per_step, checks, clock_mhz, conditions, energy_j, exit_code, failure, global_batch_size,
    gpus_used, mean_step_ms, measured_steps, metrics, path, ranks, reasons, run, samples_per_s, samples_withheld,
    slurm_job, state, step_ms, step_ms_p10, step_ms_p90, steps, steps_to_target, target, time_to_target_s, transport,
    valid]
  .checks[]: [detail, name, state]
  .failure: [exit_code, host, log, rank, tail, time]
exec of a command that fails:
  .: [hosts]
  .hosts[]: [exit_code, host, stderr, stdout]
run that is interrupted:
  .: [error]
