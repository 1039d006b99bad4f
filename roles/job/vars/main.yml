---
# The role's variables in the form that the host program takes. Each is one expression,
# because before ansible-core 2.19 a number in an expression of its own comes out as text.
job_quantities: >-
  {{ {
    'bandwidth': job_bandwidth,
    'latency': job_latency,
    'jitter': job_jitter,
    'loss': job_loss,
    'gpu_clock': job_gpu_clock_mhz | int if job_gpu_clock_mhz is not none else none,
    'gpu_power': job_gpu_power_w | int if job_gpu_power_w is not none else none,
  } | combine(job_conditions) }}
# bpfkit_op itself reads the settings that are one word, such as job_steps.
job_spec: >-
  {{ {
    'command': job_command,
    'runtime': job_runtime,
    'image': job_image,
    'mounts': job_mounts,
    'env': job_env,
    'cwd': job_cwd,
    'gpus': job_gpus,
    'cpus': job_cpus | float or none,
    'memory_bytes': (job_memory_gib | float * 2**30) | int or none,
    'shm_bytes': (job_shm_gib | float * 2**30) | int,
    'profile': job_profile,
    'metrics': job_metrics,
    'events': job_events,
    'install': job_install,
    'before': job_before,
    'after': job_after,
    'limiter': job_limiter,
    'spare_ports': job_spare_ports,
  } }}
job_request:
  run: "{{ job_chosen.run | default(none) }}"
  runs_dir: "{{ job_runs_dir }}"
  inventory: "{{ ansible_inventory_sources }}"
  force: "{{ job_force | bool }}"
  install: "{{ job_install is not none }}"
  quantities: "{{ job_quantities }}"
  sites: "{{ job_sites }}"
  between: "{{ job_between }}"
  job: "{{ job_spec }}"
  settings_prefix: job_
