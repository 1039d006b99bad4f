---
argument_specs:
  main:
    short_description: Limit each host's RDMA traffic in its Mellanox NIC.
    options:
      mlnx_limit_state:
        type: str
        choices: [present, absent, shown]
        default: present
        description: Set it, reset it, or print what is in force.
      mlnx_limit_rate:
        type: raw
        description: A rate per host such as 10 (Gbit/s) or 25gbit, in whole Gbit/s per port.
      mlnx_limit_class:
        type: int
        description: The traffic class; by default the one that the job uses.
      mlnx_limit_hours:
        type: float
        default: 24
        description: How long it lasts unless it is reset.
      mlnx_limit_force:
        type: bool
        default: false
        description: Replace or reset somebody else's setting.
