---
argument_specs:
  main:
    short_description: Set the GPUs' clock and power limit.
    options:
      gpu_clock_state:
        type: str
        choices: [present, absent, shown]
        default: present
        description: Set it, reset it, or print what is in force.
      gpu_clock_mhz:
        type: int
        description: The graphics clock.
      gpu_clock_power_w:
        type: int
        description: The power limit.
      gpu_clock_gpus:
        type: raw
        description: Indexes such as 0,1; by default bpfkit_gpus, or all.
      gpu_clock_hours:
        type: float
        default: 24
        description: How long it lasts unless it is reset.
      gpu_clock_force:
        type: bool
        default: false
        description: Replace or reset somebody else's setting.
