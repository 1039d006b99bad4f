tc add --dry-run:
  .: [hosts]
  .hosts[]: [changed, conditions, host, interface]
  .hosts[].conditions[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
tc add:
  .: [hosts]
  .hosts[]: [changed, conditions, host, interface]
  .hosts[].conditions[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
tc info:
  .: [hosts]
  .hosts[]: [bytes, conditions, host, interface, jitter_ms, latency_ms, link_bps, loss_pct]
  .hosts[].conditions[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
tc reset --dry-run:
  .: [hosts]
  .hosts[]: [changed, conditions, host, interface]
  .hosts[].conditions[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
tc reset:
  .: [hosts]
  .hosts[]: [changed, conditions, host, interface]
  .hosts[].conditions[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
mlnx add --dry-run:
  .: [hosts]
  .hosts[]: [changed, conditions, host, interface]
  .hosts[].conditions[]: [class, confirmed, drift, ends, interface, kind, owner, port, read_back, resource, run,
    value, verified]
mlnx add:
  .: [hosts]
  .hosts[]: [changed, conditions, host, interface]
  .hosts[].conditions[]: [class, confirmed, drift, ends, interface, kind, owner, port, read_back, resource, run,
    value, verified]
mlnx info:
  .: [hosts]
  .hosts[]: [conditions, host, interface, link_bps]
  .hosts[].conditions[]: [class, confirmed, drift, ends, interface, kind, owner, port, read_back, resource, run,
    value, verified]
  .hosts[].ports[]: [class, port]
mlnx reset --dry-run:
  .: [hosts]
  .hosts[]: [changed, conditions, host, interface]
  .hosts[].conditions[]: [class, confirmed, drift, ends, interface, kind, owner, port, read_back, resource, run,
    value, verified]
mlnx reset:
  .: [hosts]
  .hosts[]: [changed, conditions, host, interface]
  .hosts[].conditions[]: [class, confirmed, drift, ends, interface, kind, owner, port, read_back, resource, run,
    value, verified]
ip add --dry-run:
  .: [hosts]
  .hosts[]: [changed, conditions, host, interface]
  .hosts[].conditions[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
ip add:
  .: [hosts]
  .hosts[]: [changed, conditions, host, interface]
  .hosts[].conditions[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
ip rate --dry-run:
  .: [hosts]
  .hosts[]: [changed, conditions, host, interface]
  .hosts[].conditions[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
ip rate:
  .: [hosts]
  .hosts[]: [changed, conditions, host, interface]
  .hosts[].conditions[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
ip info:
  .: [hosts]
  .hosts[]: [conditions, host, interface, link_bps]
  .hosts[].conditions[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
ip reset --dry-run:
  .: [hosts]
  .hosts[]: [changed, conditions, host, interface]
  .hosts[].conditions[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
ip reset:
  .: [hosts]
  .hosts[]: [changed, conditions, host, interface]
  .hosts[].conditions[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
gpu set --dry-run:
  .: [hosts]
  .hosts[]: [changed, conditions, host]
  .hosts[].conditions[]: [confirmed, drift, ends, gpu, kind, owner, read_back, resource, run, value, verified]
gpu set:
  .: [hosts]
  .hosts[]: [changed, conditions, host]
  .hosts[].conditions[]: [confirmed, drift, ends, gpu, kind, owner, read_back, resource, run, value, verified]
gpu power --dry-run:
  .: [hosts]
  .hosts[]: [changed, conditions, host]
  .hosts[].conditions[]: [confirmed, drift, ends, gpu, kind, owner, read_back, resource, run, value, verified]
gpu power:
  .: [hosts]
  .hosts[]: [changed, conditions, host]
  .hosts[].conditions[]: [confirmed, drift, ends, gpu, kind, owner, read_back, resource, run, value, verified]
gpu info:
  .: [hosts]
  .hosts[]: [conditions, gpus, host]
  .hosts[].conditions[]: [confirmed, drift, ends, gpu, kind, owner, read_back, resource, run, value, verified]
  .hosts[].gpus[]: [clock_mhz, driver, index, name, uuid]
gpu reset --dry-run:
  .: [hosts]
  .hosts[]: [changed, conditions, host]
  .hosts[].conditions[]: [confirmed, drift, ends, gpu, kind, owner, read_back, resource, run, value, verified]
gpu reset:
  .: [hosts]
  .hosts[]: [changed, conditions, host]
  .hosts[].conditions[]: [confirmed, drift, ends, gpu, kind, owner, read_back, resource, run, value, verified]
gpu ac:
  .: [hosts]
  .hosts[]: [changed, conditions, host]
  .hosts[].conditions[]: [confirmed, drift, ends, gpu, kind, owner, read_back, resource, run, value, verified]
status with no run:
  .: [conditions, hang, hosts, run, slurm_job, slurm_reason, slurm_state]
  .conditions[]: [confirmed, drift, ends, gpu, host, kind, owner, read_back, resource, run, value, verified]
  .hosts[]: [conditions, ended, error, exit_code, failure, host, manual, preemptible, progress, reason, run, state,
    step]
  .hosts[].conditions[]: [confirmed, drift, ends, gpu, kind, owner, read_back, resource, run, value, verified]
reset --dry-run:
  .: [hosts]
  .hosts[]: [changed, conditions, host]
  .hosts[].conditions[]: [confirmed, drift, ends, gpu, kind, owner, read_back, resource, run, value, verified]
reset:
  .: [hosts]
  .hosts[]: [changed, conditions, host]
  .hosts[].conditions[]: [confirmed, drift, ends, gpu, kind, owner, read_back, resource, run, value, verified]
doctor:
  .: [findings, ok]
  .findings[]: [check, fix, found, host, status]
net check:
  .: [links]
  .links[]: [from, limit_bps, limit_state, measured_bps, rtt_ms, to]
