---
argument_specs:
  main:
    short_description: Limit what each host sends to the others, with tc.
    options:
      tc_limit_state:
        type: str
        choices: [present, absent, shown]
        default: present
        description: Set it, reset it, or print what is in force.
      tc_limit_rate:
        type: raw
        description: A rate per host such as 10 (Gbit/s) or 500mbit.
      tc_limit_latency:
        type: raw
        description: A time such as 20ms that is added to the round trip between hosts, or none.
      tc_limit_jitter:
        type: raw
        description: The most that the latency varies either way, such as 2ms.
      tc_limit_loss:
        type: raw
        description: The share of packets lost in each direction, such as 0.1%, or none.
      tc_limit_all_traffic:
        type: bool
        default: false
        description: Limit traffic to any address, not just to the other hosts.
      tc_limit_sites:
        type: raw
        description: Sites with their hosts, or a list of groups. Links are then limited only between them.
      tc_limit_between:
        type: list
        elements: dict
        description: Pairs of sites with their own values, as under `between` in bpfkit.yml.
      tc_limit_hours:
        type: float
        default: 24
        description: How long it lasts unless it is reset.
      tc_limit_force:
        type: bool
        default: false
        description: Replace or reset somebody else's setting.
