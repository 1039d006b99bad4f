---
tc_limit_state: present
tc_limit_rate: null
tc_limit_latency: null
tc_limit_jitter: null
tc_limit_loss: null
tc_limit_all_traffic: false
tc_limit_sites: []
tc_limit_between: []
tc_limit_hours: 24
tc_limit_force: false
