---
# The role's variables in the form that the host program takes. Each is one expression,
# because before ansible-core 2.19 a number in an expression of its own comes out as text.
job_asks: >-
  {{ [
    {'kind': job_limiter, 'value': job_bandwidth | float * 1e9, 'given': job_bandwidth is not none},
    {'kind': 'gpu_clock', 'value': job_gpu_clock_mhz | int, 'given': job_gpu_clock_mhz is not none},
    {'kind': 'gpu_power', 'value': job_gpu_power_w | int, 'given': job_gpu_power_w is not none},
  ] | selectattr('given') | list }}
job_spec: >-
  {{ {
    'command': job_command,
    'runtime': job_runtime,
    'image': job_image,
    'mounts': job_mounts,
    'env': job_env,
    'cwd': job_cwd,
    'launch': job_launch,
    'gpus': job_gpus,
    'nproc': job_nproc | int or none,
    'cpus': job_cpus | float or none,
    'memory_bytes': (job_memory_gib | float * 2**30) | int or none,
    'shm_bytes': (job_shm_gib | float * 2**30) | int,
    'port': job_port | int or none,
    'backend': job_backend,
    'profiler': job_profile,
    'profile_steps': job_profile_steps | int,
    'steps': job_steps | int or none,
    'warmup': job_warmup | int,
    'install': job_install,
    'sockets_only': job_bandwidth is not none and job_limiter != 'mlnx',
  } }}
job_request:
  run: "{{ job_chosen.run | default(none) }}"
  runs_dir: "{{ job_runs_dir }}"
  inventory: "{{ ansible_inventory_sources }}"
  force: "{{ job_force | bool }}"
  install: "{{ job_install is not none }}"
  conditions: "{{ job_asks }}"
  job: "{{ job_spec }}"
