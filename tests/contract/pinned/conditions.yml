tc add --dry-run:
  .: [hosts]
  .hosts[]: [changed, commands, conditions, host, interface, rate_bps]
  .hosts[].conditions[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
tc add:
  .: [hosts]
  .hosts[]: [changed, commands, conditions, host, interface, rate_bps]
  .hosts[].conditions[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
tc info:
  .: [hosts]
  .hosts[]: [bytes, conditions, foreign, host, interface, link_bps, rate_bps]
  .hosts[].conditions[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
tc reset --dry-run:
  .: [hosts]
  .hosts[]: [changed, commands, conditions, host, interface, notes, rate_bps]
  .hosts[].conditions[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
tc reset:
  .: [hosts]
  .hosts[]: [changed, commands, conditions, host, interface, notes, rate_bps]
  .hosts[].conditions[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
mlnx add --dry-run:
  .: [hosts]
  .hosts[]: [changed, commands, conditions, host, interface, rate_bps]
  .hosts[].conditions[]: [adapters, class, confirmed, drift, ends, interface, kind, owner, port, read_back, resource,
    run, value, verified]
mlnx add:
  .: [hosts]
  .hosts[]: [changed, commands, conditions, host, interface, rate_bps]
  .hosts[].conditions[]: [adapters, class, confirmed, drift, ends, interface, kind, owner, port, read_back, resource,
    run, value, verified]
mlnx info:
  .: [hosts]
  .hosts[]: [conditions, host, interface, link_bps, ports, rate_bps]
  .hosts[].conditions[]: [adapters, class, confirmed, drift, ends, interface, kind, owner, port, read_back, resource,
    run, value, verified]
  .hosts[].ports[]: [class, limits_bps, port, rate_bps]
mlnx reset --dry-run:
  .: [hosts]
  .hosts[]: [changed, commands, conditions, host, interface, notes, rate_bps]
  .hosts[].conditions[]: [adapters, class, confirmed, drift, ends, interface, kind, owner, port, read_back, resource,
    run, value, verified]
mlnx reset:
  .: [hosts]
  .hosts[]: [changed, commands, conditions, host, interface, notes, rate_bps]
  .hosts[].conditions[]: [adapters, class, confirmed, drift, ends, interface, kind, owner, port, read_back, resource,
    run, value, verified]
ip add --dry-run:
  .: [hosts]
  .hosts[]: [changed, commands, conditions, host, interface, rate_bps]
  .hosts[].conditions[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
ip add:
  .: [hosts]
  .hosts[]: [changed, commands, conditions, host, interface, rate_bps]
  .hosts[].conditions[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
ip rate --dry-run:
  .: [hosts]
  .hosts[]: [changed, commands, conditions, host, interface, rate_bps]
  .hosts[].conditions[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
ip rate:
  .: [hosts]
  .hosts[]: [changed, commands, conditions, host, interface, rate_bps]
  .hosts[].conditions[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
ip info:
  .: [hosts]
  .hosts[]: [conditions, connections_per_s, host, interface, link_bps, rate_bps]
  .hosts[].conditions[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
ip reset --dry-run:
  .: [hosts]
  .hosts[]: [changed, commands, conditions, host, interface, notes, rate_bps]
  .hosts[].conditions[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
ip reset:
  .: [hosts]
  .hosts[]: [changed, commands, conditions, host, interface, notes, rate_bps]
  .hosts[].conditions[]: [confirmed, drift, ends, interface, kind, owner, read_back, resource, run, value, verified]
gpu set --dry-run:
  .: [hosts]
  .hosts[]: [changed, commands, conditions, host]
  .hosts[].conditions[]: [confirmed, drift, ends, gpu, kind, owner, read_back, resource, run, value, verified]
gpu set:
  .: [hosts]
  .hosts[]: [changed, commands, conditions, host]
  .hosts[].conditions[]: [confirmed, drift, ends, gpu, kind, owner, read_back, resource, run, value, verified]
gpu power --dry-run:
  .: [hosts]
  .hosts[]: [changed, commands, conditions, host]
  .hosts[].conditions[]: [confirmed, drift, ends, gpu, kind, owner, read_back, resource, run, value, verified]
gpu power:
  .: [hosts]
  .hosts[]: [changed, commands, conditions, host]
  .hosts[].conditions[]: [confirmed, drift, ends, gpu, kind, owner, read_back, resource, run, value, verified]
gpu info:
  .: [hosts]
  .hosts[]: [conditions, gpus, host]
  .hosts[].conditions[]: [confirmed, drift, ends, gpu, kind, owner, read_back, resource, run, value, verified]
  .hosts[].gpus[]: [application_memory_mhz, application_mhz, bus_id, clock_mhz, default_memory_mhz, default_mhz,
    driver, index, max_clock_mhz, memory_used_mib, name, persistence, power_limit_w, power_max_w, power_min_w, power_w,
    processes, throttle, utilization_pct, uuid]
gpu reset --dry-run:
  .: [hosts]
  .hosts[]: [changed, commands, conditions, host, notes]
  .hosts[].conditions[]: [confirmed, drift, ends, gpu, kind, owner, read_back, resource, run, value, verified]
gpu reset:
  .: [hosts]
  .hosts[]: [changed, commands, conditions, host, notes]
  .hosts[].conditions[]: [confirmed, drift, ends, gpu, kind, owner, read_back, resource, run, value, verified]
gpu ac:
  .: [hosts]
  .hosts[]: [changed, commands, conditions, host]
  .hosts[].conditions[]: [confirmed, drift, ends, gpu, kind, owner, read_back, resource, run, value, verified]
status with no run:
  .: [conditions, hosts, run]
  .conditions[]: [confirmed, drift, ends, gpu, host, kind, owner, read_back, resource, run, value, verified]
  .hosts[]: [conditions, exit_code, host, run, state]
  .hosts[].conditions[]: [confirmed, drift, ends, gpu, kind, owner, read_back, resource, run, value, verified]
reset --dry-run:
  .: [hosts]
  .hosts[]: [changed, commands, conditions, host, notes]
  .hosts[].conditions[]: [confirmed, drift, ends, gpu, kind, owner, read_back, resource, run, value, verified]
reset:
  .: [hosts]
  .hosts[]: [changed, commands, conditions, host, notes]
  .hosts[].conditions[]: [confirmed, drift, ends, gpu, kind, owner, read_back, resource, run, value, verified]
doctor:
  .: [findings, ok]
  .findings[]: [check, fix, found, host, status]
net check:
  .: [links]
  .links[]: [from, limit_bps, measured_bps, to]
