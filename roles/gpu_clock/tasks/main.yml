---
- name: Set the GPUs' clock and power limit
  ansible.builtin.import_tasks: ../../conditions/tasks/main.yml
  vars: # noqa: var-naming[no-role-prefix]
    conditions_state: "{{ gpu_clock_state }}"
    conditions_request:
      family: gpu
      kinds: [gpu_clock, gpu_power, gpu_persistence]
      conditions: "{{ gpu_clock_asks | selectattr('given') | list }}"
      duration_s: "{{ gpu_clock_hours | float * 3600 }}"
      force: "{{ gpu_clock_force | bool }}"
      gpus: "{{ gpu_clock_gpus }}"
      only_these_gpus: true
      driver_defaults: true
    gpu_clock_asks:
      - kind: gpu_clock
        given: "{{ gpu_clock_mhz is not none }}"
        value: "{{ gpu_clock_mhz | int }}"
      - kind: gpu_power
        given: "{{ gpu_clock_power_w is not none }}"
        value: "{{ gpu_clock_power_w | int }}"
