---
mlnx_limit_state: present
mlnx_limit_rate: null
mlnx_limit_class: null
mlnx_limit_hours: 24
mlnx_limit_force: false
