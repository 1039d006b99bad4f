report:
  .: [arrivals, bus_bps, collectives, critical_path, critical_path_withheld, format, kernels, limit_bps, link_bps,
    mean, measured_step_ms, operators, path, profiler, ranks, reasons, run, stalls, step_times, steps, stragglers,
    valid, verdict, warnings, what_if]
  .arrivals[]: [collectives, delay_ms, rank, steps]
  .collectives[]: [bus_bps, limit_pct, size_bytes, total_us, transfer_us, unavailable, wait_us]
  .kernels[]: [kind, name, self_us, total_us]
  .mean: [comm_ms, compute_ms, exposed_comm_ms, gpu_active_ms, idle_ms, memory_ms, step_ms]
  .operators[]: [kind, name, self_us, total_us]
  .ranks[]: [clock_offset_us, comm_ms, compute_ms, compute_us, device, exposed_comm_ms, exposed_comm_us, files,
    gpu_active_ms, host, idle_ms, idle_us, kernel_us, measured_step_ms, memory_ms, non_compute_us, overlap_pct,
    rank, step_ms, steps, unavailable]
  .stalls[]: [network_ms, own_ms, rank, slow, stage, waiting_ms, waiting_pct]
  .step_times[]: [phase, rank, step, step_ms]
  .steps[]: [comm_ms, compute_ms, exposed_comm_ms, gpu_active_ms, idle_ms, memory_ms, overlap_pct, rank, step, step_ms]
report of two runs:
  .: [a, b, changes, format, verdict]
  .a: [arrivals, bus_bps, collectives, critical_path, critical_path_withheld, format, kernels, limit_bps, link_bps,
    mean, measured_step_ms, operators, path, profiler, ranks, reasons, run, stalls, step_times, steps, stragglers,
    valid, verdict, warnings, what_if]
  .a.arrivals[]: [collectives, delay_ms, rank, steps]
  .a.collectives[]: [bus_bps, limit_pct, size_bytes, total_us, transfer_us, unavailable, wait_us]
  .a.kernels[]: [kind, name, self_us, total_us]
  .a.mean: [comm_ms, compute_ms, exposed_comm_ms, gpu_active_ms, idle_ms, memory_ms, step_ms]
  .a.operators[]: [kind, name, self_us, total_us]
  .a.ranks[]: [clock_offset_us, comm_ms, compute_ms, compute_us, device, exposed_comm_ms, exposed_comm_us, files,
    gpu_active_ms, host, idle_ms, idle_us, kernel_us, measured_step_ms, memory_ms, non_compute_us, overlap_pct,
    rank, step_ms, steps, unavailable]
  .a.stalls[]: [network_ms, own_ms, rank, slow, stage, waiting_ms, waiting_pct]
  .a.step_times[]: [phase, rank, step, step_ms]
  .a.steps[]: [comm_ms, compute_ms, exposed_comm_ms, gpu_active_ms, idle_ms, memory_ms, overlap_pct, rank, step,
    step_ms]
  .b: [arrivals, bus_bps, collectives, critical_path, critical_path_withheld, format, kernels, limit_bps, link_bps,
    mean, measured_step_ms, operators, path, profiler, ranks, reasons, run, stalls, step_times, steps, stragglers,
    valid, verdict, warnings, what_if]
  .b.arrivals[]: [collectives, delay_ms, rank, steps]
  .b.collectives[]: [bus_bps, limit_pct, size_bytes, total_us, transfer_us, unavailable, wait_us]
  .b.critical_path: [ms_by_kind, replay_error_pct, step_ms]
  .b.critical_path.ms_by_kind: [compute, copy, data, host, launch, other, transfer]
  .b.kernels[]: [kind, name, self_us, total_us]
  .b.mean: [comm_ms, compute_ms, exposed_comm_ms, gpu_active_ms, idle_ms, memory_ms, step_ms]
  .b.operators[]: [kind, name, self_us, total_us]
  .b.ranks[]: [clock_offset_us, comm_ms, compute_ms, compute_us, device, exposed_comm_ms, exposed_comm_us, files,
    gpu_active_ms, host, idle_ms, idle_us, kernel_us, measured_step_ms, memory_ms, non_compute_us, overlap_pct,
    rank, step_ms, steps, unavailable]
  .b.stalls[]: [network_ms, own_ms, rank, slow, stage, waiting_ms, waiting_pct]
  .b.step_times[]: [phase, rank, step, step_ms]
  .b.steps[]: [comm_ms, compute_ms, exposed_comm_ms, gpu_active_ms, idle_ms, memory_ms, overlap_pct, rank, step,
    step_ms]
  .changes[]: [a, b, change, name, table]
merge:
  .: [path, ranks]
  .ranks[]: [clock_offset_us, file, host, rank]
report --table ranks:
  columns: [clock_offset_us, comm_ms, compute_ms, compute_us, device, exposed_comm_ms, exposed_comm_us, files, gpu_active_ms,
    host, idle_ms, idle_us, kernel_us, measured_step_ms, memory_ms, non_compute_us, overlap_pct, rank, step_ms,
    steps, unavailable]
report --table steps:
  columns: [comm_ms, compute_ms, exposed_comm_ms, gpu_active_ms, idle_ms, memory_ms, overlap_pct, rank, step, step_ms]
report --table step_times:
  columns: [phase, rank, step, step_ms]
report --table collectives:
  columns: [bus_bps, limit_pct, size_bytes, total_us, transfer_us, unavailable, wait_us]
report --table arrivals:
  columns: [collectives, delay_ms, rank, steps]
report --table kernels:
  columns: [kind, name, self_us, total_us]
report --table operators:
  columns: [kind, name, self_us, total_us]
Report:
  attributes: [arrivals, bus_bps, collectives, critical_path, critical_path_withheld, kernels, limit_bps, link_bps,
    mean, measured_step_ms, operators, ranks, rows, stalls, step_times, steps, stragglers, text, to_csv, to_dict,
    verdict, warnings, what_if, write_html]
Report.mean:
  attributes: [comm_ms, compute_ms, exposed_comm_ms, gpu_active_ms, idle_ms, memory_ms, step_ms]
Report.ranks[]:
  attributes: [clock_offset_us, comm_ms, compute_ms, compute_us, device, exposed_comm_ms, exposed_comm_us, files,
    gpu_active_ms, host, idle_ms, idle_us, kernel_us, measured_step_ms, memory_ms, non_compute_us, overlap_pct,
    rank, step_ms, steps, unavailable]
