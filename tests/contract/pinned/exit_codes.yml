run of a job that fails:
  .: [backend, background_samples_per_step, clock_mhz, conditions, energy_j, exit_code, failure, global_batch_size,
    gpus_used, measured_steps, path, ranks, reasons, run, samples_per_s, slowest_rank, state, step_ms, step_ms_p10,
    step_ms_p90, steps, transport, valid]
  .failure: [exit_code, host, log, out_of_memory, rank, tail, time]
wait for a job that failed:
  .: [backend, background_samples_per_step, clock_mhz, conditions, energy_j, exit_code, failure, global_batch_size,
    gpus_used, measured_steps, path, ranks, reasons, run, samples_per_s, slowest_rank, state, step_ms, step_ms_p10,
    step_ms_p90, steps, transport, valid]
  .failure: [exit_code, host, log, out_of_memory, rank, tail, time]
exec of a command that fails:
  .: [hosts]
  .hosts[]: [cut_short, exit_code, host, stderr, stdout]
run that is interrupted:
  .: [error]
