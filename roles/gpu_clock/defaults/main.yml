---
gpu_clock_state: present
gpu_clock_mhz: null
gpu_clock_power_w: null
gpu_clock_gpus: null
gpu_clock_hours: 24
gpu_clock_force: false
