report:
  .: [arrivals, bus_bps, collectives, format, kernels, limit_bps, mean, measured_step_ms, notes, operators, path,
    profiler, ranks, reasons, run, step_times, steps, stragglers, valid, verdict]
  .arrivals[]: [collectives, delay_ms, delay_pct, rank, steps, straggler, times_last]
  .collectives[]: [bus_bps, calls, group_size, limit_pct, op, size_bytes, total_us, transfer_us, unavailable, wait_us]
  .kernels[]: [calls, kind, max_us, mean_us, name, self_us, share_pct, total_us]
  .mean: [comm_ms, compute_ms, exposed_comm_ms, gpu_active_ms, idle_ms, memory_ms, step_ms]
  .operators[]: [calls, kind, max_us, mean_us, name, self_us, share_pct, total_us]
  .ranks[]: [clock_offset_us, comm_ms, compute_ms, compute_us, device, exposed_comm_ms, exposed_comm_us, files,
    gpu_active_ms, host, idle_ms, idle_us, kernel_us, measured_step_ms, memory_ms, non_compute_us, overlap_pct,
    rank, step_ms, steps, unavailable]
  .step_times[]: [phase, rank, step, step_ms]
  .steps[]: [comm_ms, compute_ms, exposed_comm_ms, gpu_active_ms, idle_ms, memory_ms, overlap_pct, rank, step, step_ms]
report of two runs:
  .: [a, b, changes, format, verdict]
  .a: [arrivals, bus_bps, collectives, format, kernels, limit_bps, mean, measured_step_ms, notes, operators, path,
    profiler, ranks, reasons, run, step_times, steps, stragglers, valid, verdict]
  .a.arrivals[]: [collectives, delay_ms, delay_pct, rank, steps, straggler, times_last]
  .a.collectives[]: [bus_bps, calls, group_size, limit_pct, op, size_bytes, total_us, transfer_us, unavailable,
    wait_us]
  .a.kernels[]: [calls, kind, max_us, mean_us, name, self_us, share_pct, total_us]
  .a.mean: [comm_ms, compute_ms, exposed_comm_ms, gpu_active_ms, idle_ms, memory_ms, step_ms]
  .a.operators[]: [calls, kind, max_us, mean_us, name, self_us, share_pct, total_us]
  .a.ranks[]: [clock_offset_us, comm_ms, compute_ms, compute_us, device, exposed_comm_ms, exposed_comm_us, files,
    gpu_active_ms, host, idle_ms, idle_us, kernel_us, measured_step_ms, memory_ms, non_compute_us, overlap_pct,
    rank, step_ms, steps, unavailable]
  .a.step_times[]: [phase, rank, step, step_ms]
  .a.steps[]: [comm_ms, compute_ms, exposed_comm_ms, gpu_active_ms, idle_ms, memory_ms, overlap_pct, rank, step,
    step_ms]
  .b: [arrivals, bus_bps, collectives, format, kernels, limit_bps, mean, measured_step_ms, notes, operators, path,
    profiler, ranks, reasons, run, step_times, steps, stragglers, valid, verdict]
  .b.arrivals[]: [collectives, delay_ms, delay_pct, rank, steps, straggler, times_last]
  .b.collectives[]: [bus_bps, calls, group_size, limit_pct, op, size_bytes, total_us, transfer_us, unavailable,
    wait_us]
  .b.kernels[]: [calls, kind, max_us, mean_us, name, self_us, share_pct, total_us]
  .b.mean: [comm_ms, compute_ms, exposed_comm_ms, gpu_active_ms, idle_ms, memory_ms, step_ms]
  .b.operators[]: [calls, kind, max_us, mean_us, name, self_us, share_pct, total_us]
  .b.ranks[]: [clock_offset_us, comm_ms, compute_ms, compute_us, device, exposed_comm_ms, exposed_comm_us, files,
    gpu_active_ms, host, idle_ms, idle_us, kernel_us, measured_step_ms, memory_ms, non_compute_us, overlap_pct,
    rank, step_ms, steps, unavailable]
  .b.step_times[]: [phase, rank, step, step_ms]
  .b.steps[]: [comm_ms, compute_ms, exposed_comm_ms, gpu_active_ms, idle_ms, memory_ms, overlap_pct, rank, step,
    step_ms]
  .changes[]: [a, b, change, change_pct, name, table]
merge:
  .: [notes, path, ranks]
  .ranks[]: [clock_offset_us, events, file, host, rank]
report --table ranks:
  columns: [clock_offset_us, comm_ms, compute_ms, compute_us, device, exposed_comm_ms, exposed_comm_us, files, gpu_active_ms,
    host, idle_ms, idle_us, kernel_us, measured_step_ms, memory_ms, non_compute_us, overlap_pct, rank, step_ms,
    steps, unavailable]
report --table steps:
  columns: [comm_ms, compute_ms, exposed_comm_ms, gpu_active_ms, idle_ms, memory_ms, overlap_pct, rank, step, step_ms]
report --table step_times:
  columns: [phase, rank, step, step_ms]
report --table collectives:
  columns: [bus_bps, calls, group_size, limit_pct, op, size_bytes, total_us, transfer_us, unavailable, wait_us]
report --table arrivals:
  columns: [collectives, delay_ms, delay_pct, rank, steps, straggler, times_last]
report --table kernels:
  columns: [calls, kind, max_us, mean_us, name, self_us, share_pct, total_us]
report --table operators:
  columns: [calls, kind, max_us, mean_us, name, self_us, share_pct, total_us]
Report:
  attributes: [arrivals, bus_bps, collectives, kernels, limit_bps, mean, measured_step_ms, notes, operators, ranks,
    step_times, steps, stragglers, to_csv, to_dict, verdict, write_html]
Report.mean:
  attributes: [comm_ms, compute_ms, exposed_comm_ms, gpu_active_ms, idle_ms, memory_ms, step_ms]
Report.ranks[]:
  attributes: [clock_offset_us, comm_ms, compute_ms, compute_us, device, exposed_comm_ms, exposed_comm_us, files,
    gpu_active_ms, host, idle_ms, idle_us, kernel_us, measured_step_ms, memory_ms, non_compute_us, overlap_pct,
    rank, step_ms, steps, unavailable]
