sim:
  .: [allocation, core_use, fairness, gpu_use, jobs, load, makespan_s, max_jct_s, max_slowdown, mean_jct_s, mean_responsiveness_s,
    mean_slowdown, memory_use, p50_jct_s, p90_jct_s, p95_jct_s, p999_jct_s, p99_jct_s, p99_responsiveness_s, policy,
    preemptions, rules, runs, skipped, too_large]
  .runs[]: [allocation, core_use, fairness, gpu_use, jobs, load, makespan_s, max_jct_s, max_slowdown, mean_jct_s,
    mean_responsiveness_s, mean_slowdown, memory_use, p50_jct_s, p90_jct_s, p95_jct_s, p999_jct_s, p99_jct_s, p99_responsiveness_s,
    policy, preemptions, rules, too_large]
sim --csv:
  columns: [allocation, core_use, fairness, gpu_use, jobs, load, makespan_s, max_jct_s, max_slowdown, mean_jct_s,
    mean_responsiveness_s, mean_slowdown, memory_use, p50_jct_s, p90_jct_s, p95_jct_s, p999_jct_s, p99_jct_s, p99_responsiveness_s,
    policy, preemptions, rules, too_large]
sim --jobs-csv:
  columns: [allocation, arrival_s, duration_s, gpus, job_id, load, model, name, policy, preemptions]
sim --record:
  columns: [arrival_s, duration_s, gpus, iter_time_s, iterations, job_id, model]
sim --describe:
  .: [duration_s, gpus, jobs, models, skipped]
  .duration_s: [mean, min]
  .gpus: ['1']
  .models: [alexnet, gnmt, lstm, m5, res18, res50, transformer]
sim of several policies:
  .: [runs, skipped]
  .runs[]: [allocation, core_use, fairness, gpu_use, jobs, load, makespan_s, max_jct_s, max_slowdown, mean_jct_s,
    mean_responsiveness_s, mean_slowdown, memory_use, p50_jct_s, p90_jct_s, p95_jct_s, p999_jct_s, p99_jct_s, p99_responsiveness_s,
    policy, preemptions, rules, too_large]
