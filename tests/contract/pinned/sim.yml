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
  columns: [allocation, arrival_s, duration_s, finish_s, gpus, jct_s, job_id, load, model, name, policy, preemptions,
    responsiveness_s, start_s]
sim --record:
  columns: [arrival_s, duration_s, gpus, iter_time_s, iterations, job_id, model]
sim --describe:
  .: [cluster_gpus, duration_s, gpu_hours, gpus, jobs, jobs_per_hour, models, offered_load, skipped, span_s, users]
  .duration_s: [max, mean, min, p50, p90, p99]
  .gpus: ['1']
  .models: [alexnet, gnmt, lstm, m5, res18, res50, transformer]
sim of several policies:
  .: [runs, skipped]
  .runs[]: [allocation, core_use, fairness, gpu_use, jobs, load, makespan_s, max_jct_s, max_slowdown, mean_jct_s,
    mean_responsiveness_s, mean_slowdown, memory_use, p50_jct_s, p90_jct_s, p95_jct_s, p999_jct_s, p99_jct_s, p99_responsiveness_s,
    policy, preemptions, rules, too_large]
