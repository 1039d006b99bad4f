---
argument_specs:
  main:
    short_description: Police what the other hosts send, with iptables.
    options:
      ip_limit_state:
        type: str
        choices: [present, absent, shown]
        default: present
        description: Set it, reset it, or print what is in force.
      ip_limit_rate:
        type: raw
        description: A rate per host such as 10 (Gbit/s) or 500mbit.
      ip_limit_connections:
        type: int
        description: New connections a second.
      ip_limit_sites:
        type: raw
        description: Sites with their hosts, or a list of groups. Links are then limited only between them.
      ip_limit_hours:
        type: float
        default: 24
        description: How long it lasts unless it is reset.
      ip_limit_force:
        type: bool
        default: false
        description: Replace or reset somebody else's setting.
